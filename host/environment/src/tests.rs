//! From files to settings, with no engine.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::io::Seek;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use dsh_backend::images::ImageFacts;
use dsh_base::Result;
use dsh_merge::Rules;
use dsh_project::{Place, Source};
use tempfile::TempDir;

use crate::context::Packer;
use crate::{Kind, Plan, Request};

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join("app").join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        Self(top)
    }

    /// For a copy, in which `.secret` is hidden.
    fn plan(&self, kind: Kind, allowed: &[&str]) -> Result<Plan> {
        let root = self.0.path().join("app").canonicalize().unwrap();
        let source =
            Source { place: Place::Folder(root.clone()), hide: vec![".secret".to_owned()], with: Vec::new() };
        let request = Request {
            allowed: allowed.iter().map(|it| (*it).to_owned()).collect(),
            ..Request::new(kind, root, None)
        };
        let rules = Rules::new(Some(&source), Default::default())?;
        let Poll::Ready(plan) =
            pin!(Plan::read(&request, rules, true)).poll(&mut Context::from_waker(Waker::noop()))
        else {
            panic!()
        };
        plan
    }

    fn refusal(&self, kind: Kind) -> String {
        self.plan(kind, &[]).err().unwrap().message
    }
}

#[test]
fn a_label_features_and_the_file_merge_in_that_order() {
    let feature =
        r#"{"postCreateCommand": "feature", "containerEnv": {"IN_IMAGE": "1"}, "capAdd": ["SYS_PTRACE"]}"#;
    let file = r#"{"image": "i", "features": {"./f": {}}, "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}/web",
        "onCreateCommand": ["echo", "it's $X"], "postCreateCommand": "echo ${PATH}", "postStartCommand": {"a": "one"},
        "containerEnv": {"A": "${localEnv:PATH}", "B": "${localEnv:PATH:none}", "GONE": "1"}, "remoteUser": "me",
        "remoteEnv": {"PATH": "${containerEnv:PATH}:${containerWorkspaceFolder}/bin", "GONE": null},
        "mounts": ["source=/etc,target=/e,type=bind,readonly", {"source": "v", "target": "/v", "type": "volume"}],
        "runArgs": ["--cap-add=NET_ADMIN", "--network", "host", "-e", "C=c"], "privileged": true}"#;
    let folder = Folder::with(&[
        (".devcontainer/only/devcontainer.json", file),
        (".devcontainer/only/f/devcontainer-feature.json", feature),
        (".devcontainer/only/f/install.sh", ""),
    ]);
    let label = r#"[{"id": "x", "containerEnv": {"OLD": "${PATH}"}}, {"postCreateCommand": "label", "remoteUser": "vscode"}]"#;
    let variables = [("PATH".to_owned(), "/bin".to_owned())].into();
    let image = ImageFacts {
        labels: [("devcontainer.metadata".to_owned(), label.to_owned())].into(),
        variables,
        ..Default::default()
    };
    let terms =
        folder.plan(Kind::Devcontainer, &["mount:/etc", "capAdd:SYS_PTRACE"]).unwrap().terms_on(Some(&image));
    let expected = toml::toml! {
        image = "i"
        workspace_path = "/workspaces/app"
        working_dir = "/workspaces/app/web"
        environment = { B = "none", C = "c", PATH = "/bin:/workspaces/app/web/bin" }
        mounts = [{ host = "/etc", container = "/e", readonly = true }]
        security = { privileges = { cap_add = ["SYS_PTRACE"] } }
        services = { postStartCommand = { command = "one", once = true } }
        setup = ["echo 'it'\\''s $X'", "label", "feature", "echo ${PATH}"]
    };
    assert_eq!((terms.settings(), terms.user.as_deref()), (expected, Some("me")));
    let left_out = terms.left_out.join("\n");
    for part in [
        "PATH, for A. `--allow env:PATH`",
        "--allow privileged",
        "--allow capAdd:NET_ADMIN",
        "`--network host`",
        "volume at /v",
    ] {
        assert!(left_out.contains(part), "{part} is not in {left_out}");
    }
}

#[test]
fn features_are_installed_after_what_they_need_and_then_as_preferred() {
    let order = |manifests: [&str; 4], preferred: &str| {
        let file = format!(
            r#"{{"features": {{"./c": {{}}, "./b": "1", "./a": {{}}}}, "overrideFeatureInstallOrder": [{preferred}]}}"#
        );
        let names = ["a", "b", "c", "d"]
            .map(|name| [format!("{name}/devcontainer-feature.json"), format!("{name}/install.sh")]);
        let mut files = vec![(".devcontainer.json", &*file)];
        files.extend(
            names
                .iter()
                .zip(manifests)
                .flat_map(|([manifest, script], text)| [(&**manifest, text), (&**script, "")]),
        );
        let lines = Folder::with(&files).plan(Kind::Devcontainer, &[]).map(|plan| plan.builds());
        lines
            .map(|lines| lines.concat().replace("Install the feature ./", " "))
            .unwrap_or_else(|fault| fault.message)
    };
    assert_eq!(order(["{}"; 4], ""), " a b version=1 c");
    assert_eq!(order(["{}"; 4], r#""./c""#), " c a b version=1");
    assert_eq!(order([r#"{"installsAfter": ["./b", "./d"]}"#, "{}", "{}", "{}"], ""), " b version=1 c a");
    assert_eq!(
        order(["{}", "{}", r#"{"dependsOn": {"./d": {"x": true}}}"#, "{}"], r#""./c""#),
        " a b version=1 d x=true c"
    );
    assert!(
        order([r#"{"dependsOn": {"./b": {}}}"#, r#"{"dependsOn": {"./a": {}}}"#, "{}", "{}"], "")
            .contains("wait for each other")
    );
}

#[test]
fn a_compose_file_gives_a_sandbox_and_services() {
    let compose = "\u{feff}x-shared: &shared\r\n  environment: [A=$FROM_FILE, PATH, 'B=${UNSET:-$$x}']\r\nservices:\r\n\
        \x20 web: {<<: *shared, image: w, command: npm run 'a b', volumes: ['.:/app:cached'], depends_on: {seed: {condition: service_completed_successfully}}}\r\n\
        \x20 seed: {image: s, profiles: [tools], env_file: .secret}\r\n\
        \x20 unused: {image: u, profiles: [tools]}\r\n\
        \x20 db: {image: d, devices: [/dev/x], user: 999, healthcheck: {test: [CMD-SHELL, ready]}, environment: {N: 1},\r\n\
        \x20   volumes: ['data:/var/lib/db', './init.sql:/init/1.sql:ro', './state:/state', '/etc:/host']}\r\n";
    let overriding = "services: {db: {environment: [M=2], command: [-c, x]}}";
    let files = [
        ("compose.yaml", compose),
        ("compose.override.yaml", overriding),
        (".env", "export FROM_FILE='a $b' # c"),
        (".secret", "KEY=1"),
        ("init.sql", ""),
    ];
    let terms = Folder::with(&files).plan(Kind::Compose, &[]).unwrap().terms();
    let expected = toml::toml! {
        image = "w"
        workspace_path = "/app"
        environment = { A = "a $b", B = "$x" }
        [services]
        web = { command = ["npm", "run", "a b"], after = ["seed"] }
        seed = { image = "s", once = true }
        [services.db]
        image = "d"
        command = ["-c", "x"]
        environment = { M = "2", N = "1" }
        health = "ready"
        user = "999"
        data = ["/var/lib/db", "/state"]
        files = { "/init/1.sql" = "init.sql" }
    };
    assert_eq!(terms.settings(), expected);
    let left_out = terms.left_out.join("\n");
    for part in
        ["env:PATH", "`devices` of the service db", "host folder at /host", ".secret of the service seed"]
    {
        assert!(left_out.contains(part), "{part} is not in {left_out}");
    }
}

#[test]
fn a_build_gets_what_dockerignore_leaves_and_nothing_hidden() {
    let ignores = "\u{feff}# Not these\r\n*.log\r\n/out/\r\n**/cache\r\n**.pem\r\n!out/keep*\r\n";
    let names = [
        "a.log",
        "d/a.log",
        "d/cache/x",
        "d/.secret",
        "d/a.pem",
        ".git/config",
        "d/.git",
        "out/x",
        "out/keep.txt",
    ]
    .map(|name| (name, ""));
    let folder = Folder::with(
        &[&[("Dockerfile", "FROM a\nCOPY . ."), (".dockerignore", ignores)], &names[..]].concat(),
    );
    std::os::unix::fs::symlink("/etc/passwd", folder.0.path().join("app/link")).unwrap();
    let mut context = folder.plan(Kind::Dockerfile, &[]).unwrap().build.unwrap().context;
    context.archive.rewind().unwrap();
    let mut archive = tar::Archive::new(context.archive);
    let entries: Vec<_> = archive
        .entries()
        .unwrap()
        .flatten()
        .map(|it| format!("{} {}", it.path().unwrap().display(), it.size()))
        .collect();
    assert_eq!(entries, ["Dockerfile 15", "d 0", "d/a.log 0", "link 0", "out/keep.txt 0"]);

    let digest = || folder.plan(Kind::Dockerfile, &[]).unwrap().build.unwrap().context.digest;
    fs::write(folder.0.path().join("app/a.log"), "ignored").unwrap();
    assert_eq!(digest(), context.digest);
    fs::write(folder.0.path().join("app/d/a.log"), "counted").unwrap();
    assert_ne!(digest(), context.digest);
}

#[test]
fn nothing_outside_the_repository_is_read() {
    for file in [
        r#"{"build": {"dockerfile": "Dockerfile", "context": ".."}}"#,
        r#"{"build": {"dockerfile": "Dockerfile", "context": "up"}}"#,
        r#"{"build": {"dockerfile": "/etc/passwd"}}"#,
        r#"{"features": {"./up": {}}}"#,
        r#"{"dockerComposeFile": "compose.yaml", "service": "a"}"#,
    ] {
        let compose = "services: {a: {image: a, env_file: up/private}}";
        let folder = Folder::with(&[
            (".devcontainer.json", file),
            ("Dockerfile", "FROM a\nADD . ."),
            ("compose.yaml", compose),
            ("../private", "A=1"),
        ]);
        std::os::unix::fs::symlink("..", folder.0.path().join("app/up")).unwrap();
        assert!(folder.refusal(Kind::Devcontainer).contains("leads out of its folder"), "{file}");
    }
    let several = Folder::with(&[
        (".devcontainer/a/devcontainer.json", "{}"),
        (".devcontainer/b/devcontainer.json", "{}"),
    ]);
    assert!(several.refusal(Kind::Devcontainer).contains("Name one"));
}

#[test]
fn the_first_service_with_the_repository_keeps_its_whole_command() {
    let compose = "services:
  web: {image: w, volumes: ['${PWD}:/app'], entrypoint: [sh, -c], command: ['sleep 5 && serve'], container_name: site}
  celery: {image: c, volumes: ['.:/app'], command: sleep infinity}";
    let terms = Folder::with(&[("compose.yaml", compose)]).plan(Kind::Compose, &[]).unwrap().terms();
    assert_eq!((terms.image.as_deref(), terms.workspace()), (Some("w"), "/app"));
    assert_eq!(terms.services["web"].what(), "sh -c 'sleep 5 && serve'");
    assert_eq!(terms.left_out, ["the host name site. Use web"]);
}

#[test]
fn a_mount_is_copied_or_said_to_start_empty() {
    let compose = "services: {db: {image: d, volumes:
        ['./seed.sql:/data/seed.sql', './sets:/dataset', './sets:/var/lib/sets', './new:/data/db']}}";
    let folder = Folder::with(&[("compose.yaml", compose), ("seed.sql", ""), ("sets/a", "")]);
    let terms = folder.plan(Kind::Compose, &[]).unwrap().terms();
    let db = &terms.services["db"];
    assert_eq!(Vec::from_iter(db.files.keys()), ["/data/seed.sql", "/dataset"]);
    assert_eq!(db.data.clone().unwrap(), ["/var/lib/sets", "/data/db"]);
    assert_eq!(
        terms.left_out,
        ["the files of sets in the service db, whose /var/lib/sets starts empty. `:ro` copies them"]
    );
}

#[test]
fn a_dev_container_runs_its_compose_command_unless_that_is_overridden() {
    let services = |command: &str, more: &str| {
        let file = format!(r#"{{"dockerComposeFile": "compose.yaml", "service": "web"{more}}}"#);
        let compose = format!("services: {{web: {{image: w, command: '{command}'}}}}");
        let folder = Folder::with(&[(".devcontainer.json", &file), ("compose.yaml", &compose)]);
        Vec::from_iter(folder.plan(Kind::Devcontainer, &[]).unwrap().terms().services.into_keys())
    };
    assert_eq!(services("npm start", ""), ["web"]);
    assert_eq!(services("npm start", r#", "overrideCommand": true"#), [""; 0]);
    assert_eq!(services(r#"/bin/sh -c "while sleep 1000; do :; done""#, ""), [""; 0]);
}

#[test]
fn a_dev_container_that_counts_on_the_usual_place_gets_it() {
    for (command, place) in [("sh /workspaces/app/x.sh", "/workspaces/app"), ("sh x.sh", "/workspace")] {
        let file = format!(r#"{{"image": "i", "postCreateCommand": "{command}"}}"#);
        let plan = Folder::with(&[(".devcontainer.json", &file)]).plan(Kind::Devcontainer, &[]).unwrap();
        assert_eq!(plan.terms().workspace(), place);
    }
}

#[test]
fn an_override_file_is_merged_whatever_the_forms() {
    let compose = "services:
  api: {build: ./api, env_file: a.env, depends_on: {seed: {condition: service_completed_successfully}}, volumes: ['a:/a']}
  seed: {image: s, user: me, environment: [OLD=1], volumes: ['a:/a']}
  build: {image: b}";
    let overriding = "services:
  api: {build: {target: dev}, env_file: b.env, depends_on: [build], volumes: ['./a.env:/a']}
  seed:
    user: !reset null
    environment: !override [NEW=1]
    volumes: !reset []";
    let folder = Folder::with(&[
        ("compose.yaml", compose),
        ("docker-compose.override.yml", overriding),
        ("api/Dockerfile", "FROM a"),
        (".env", "TOP=top"),
        ("a.env", "A=$TOP"),
        ("b.env", "B=${A}pa$5word"),
    ]);
    let plan = folder.plan(Kind::Compose, &[]).unwrap();
    assert_eq!(plan.service_builds["api"].target.as_deref(), Some("dev"));
    let expected = toml::toml! {
        [services]
        seed = { image = "s", once = true, environment = { NEW = "1" } }
        build = { image = "b" }
        [services.api]
        environment = { A = "top", B = "toppa$5word" }
        after = ["seed", "build"]
        files = { "/a" = "a.env" }
    };
    assert_eq!(plan.terms().settings(), expected);
}

#[test]
fn a_built_image_is_shared_and_keeps_its_entry_point() {
    let compose = "services:
  tools: {image: t, profiles: [tools], volumes: ['.:/tools']}
  web: {build: ., image: myapp, volumes: ['.:/app'], command: serve}
  worker: {image: 'myapp:latest'}
  db: {image: d}";
    let folder =
        Folder::with(&[("compose.yaml", compose), ("Dockerfile", "FROM a"), (".env/bin/python", "")]);
    let plan = folder.plan(Kind::Compose, &[]).unwrap();
    assert_eq!(Vec::from_iter(plan.service_builds.keys()), ["worker"]);
    let image = ImageFacts { entrypoint: vec!["manage".to_owned()], ..Default::default() };
    let terms = plan.terms_on(Some(&image));
    assert_eq!(terms.workspace(), "/app");
    assert_eq!(terms.services["web"].what(), "manage serve");
}

#[test]
fn what_a_service_will_lack_is_named() {
    let compose = "services: {db: {image: d, restart: on-failure, volumes: ['./.secret:/s', './certs:/c', './sql:/i']}}";
    let folder = Folder::with(&[
        ("compose.yaml", compose),
        (".git/HEAD", ""),
        (".gitignore", "certs"),
        (".secret", ""),
        ("certs/a", ""),
        ("sql/a", ""),
    ]);
    let terms = folder.plan(Kind::Compose, &[]).unwrap().terms();
    assert!(!terms.services["db"].once && terms.services["db"].data.is_none());
    let parts = [".secret in the service db, which is hidden", "`restart` of the service db", "--with certs"];
    assert_eq!(terms.left_out.len(), parts.len(), "{:?}", terms.left_out);
    for (warning, part) in terms.left_out.iter().zip(parts) {
        assert!(warning.contains(part), "{part} is not in {warning}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    for (compose, cause) in [
        ("services: {a: {extends: b}}", "does not follow `extends`"),
        ("services: {a: {image: '${PW:?}'}}", "PW has no value. .env does not set it. `--allow env:PW`"),
    ] {
        let refusal = Folder::with(&[("compose.yaml", compose)]).refusal(Kind::Compose);
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_features_variables_see_those_before_them() {
    let folder = Folder::with(&[
        (".devcontainer.json", r#"{"features": {"./f": {}}}"#),
        ("f/devcontainer-feature.json", r#"{"containerEnv": {"TOP": "/go", "PATH": "${TOP}/bin"}}"#),
        ("f/install.sh", ""),
    ]);
    let plan = folder.plan(Kind::Devcontainer, &[]).unwrap();
    let steps = plan.features[0].pack(0, &mut Packer::new().unwrap()).unwrap();
    assert!(steps.starts_with("ENV TOP=\"/go\"\nENV PATH=\"${TOP}/bin\"\nRUN"), "{steps}");
}
