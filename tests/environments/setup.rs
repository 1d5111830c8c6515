//! Set-up commands, and what is kept of them.

use serde_json::json;

use crate::assert_has;
use crate::harness::{BUSYBOX, World};

/// Each run leaves the same new word in the workspace, the home folder and the image.
const INSTALL: &str = "mkdir -p modules; cat /proc/sys/kernel/random/uuid | tee modules/run ~/run > /bin/run";

#[test]
fn a_set_up_runs_once_for_all_projects_until_its_files_change() {
    let world = World::new();
    world.write("app/install.sh", INSTALL);
    world.person("echo modules/ > .gitignore; echo 1 > package.json; git init -q");
    let run_of = |project: &str| {
        let runs = world.agent(project, "cat modules/run ~/run /bin/run | uniq");
        assert_eq!(runs.lines().count(), 1, "{runs}");
        runs
    };
    let create = |project: &str| {
        world.copy(project, &["--image", BUSYBOX, "--setup", "sh install.sh"]);
        run_of(project)
    };
    let first = create("default");
    world.person("echo edited > main.js");
    assert_eq!(create("second"), first);
    assert_has!(world.ok(&["review", "second"]), "no unmerged changes");
    world.ok(&["rebuild", "default", "--yes"]);
    assert_eq!(run_of("default"), first);

    world.agent("default", "echo 2 > package.json");
    world.ok(&["rebuild", "default", "--yes"]);
    let second = run_of("default");
    assert_ne!(second, first);

    world.agent("default", "echo 'echo the cause; exit 4' > install.sh");
    let failure = world.fails(&["rebuild", "default", "--yes"]);
    assert_has!(failure, "step 1 of 1, `sh install.sh`: exit 4", "\n  the cause", "default is as it was");
    assert_eq!(run_of("default"), second);
    assert_eq!(world.json(&["status", "--json"])["projects"].as_array().unwrap().len(), 2);
}

#[test]
fn a_set_up_in_the_settings_runs_before_the_first_command() {
    let settings = format!("image = '{BUSYBOX}'\nsetup = ['echo one > made', 'echo two >> made']");
    let world = World::new().patient().with_settings(&settings);
    assert_eq!(world.serve().sh("cat made"), "one\ntwo\n");
}

#[test]
fn a_kept_database_is_made_again_when_its_first_data_changes() {
    let world = World::new().patient();
    let database = "cp -n /init/rows /data/index.html; trap exit TERM; httpd -f -p 8001 -h /data & wait";
    let compose = json!({ "services": {
        "app": { "image": BUSYBOX, "volumes": [".:/workspace"] },
        "db": {
            "image": BUSYBOX,
            "command": ["sh", "-c", database],
            "volumes": ["./init:/init", "data:/data"],
            "healthcheck": { "test": "wget -qO- localhost:8001" },
        },
    } });
    world.write("app/compose.yaml", compose.to_string());
    world.write("app/package.json", "{}");
    for (project, rows) in [("default", "old\n"), ("second", "new\n")] {
        world.write("app/init/rows", rows);
        world.copy(project, &["--compose", "--yes", "--setup", "true"]);
        assert_eq!(world.agent(project, "wget -qO- db:8001"), rows);
    }
}

#[test]
fn a_new_set_up_spares_what_was_edited_in_the_home_folder_and_heeds_a_lock_file_that_it_made() {
    let world = World::new();
    world.write("app/install.sh", "test -e a.lock || echo 1 > a.lock; cp a.lock ~/edited; cp a.lock ~/plain");
    world.copy("default", &["--image", BUSYBOX, "--setup", "sh install.sh"]);
    world.agent("default", "echo mine > ~/edited; echo 2 > a.lock");
    world.ok(&["rebuild", "default", "--yes"]);
    assert_eq!(world.agent("default", "cat ~/edited ~/plain"), "mine\n2\n");
}

#[test]
fn a_set_up_can_update_submodules() {
    let world = World::new();
    world.person(
        "git init -q ../lib; touch ../lib/f; git -C ../lib add f; git -C ../lib commit -qm f
         git init -q; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib",
    );
    world.copy("default", &["--setup", "git submodule update --init"]);
    assert_eq!(world.agent("default", "git status --short; ls lib"), "f\n");
}

#[test]
fn a_first_set_up_changes_what_the_image_put_in_a_home_folder_that_is_in_use() {
    let world = World::new();
    world.write(
        "app/Dockerfile",
        format!("FROM {BUSYBOX}\nRUN mkdir -p /home/agent && echo image > /home/agent/rc\n"),
    );
    world.copy("default", &["--dockerfile", "--yes"]);
    assert_eq!(world.agent("default", "cat ~/rc"), "image\n");
    world.ok(&["rebuild", "default", "--yes", "--setup", "rm ~/rc; echo new > ~/rc"]);
    assert_eq!(world.agent("default", "cat ~/rc"), "new\n");
}
