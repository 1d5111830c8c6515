use crate::*;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// Mounts are `root point type`. In everything, `ID` is a container's id.
fn look(mounts: &[&str], files: &[(&str, &str)], variables: &[(&str, &str)]) -> Machine {
    let line = |mount: &&str| {
        let (place, kind) = mount.rsplit_once(' ').unwrap();
        format!("1 0 8:1 {place} rw shared:1 - {kind} source rw\n")
    };
    let table: String = mounts.iter().map(line).collect();
    let files = [files, &[("/proc/self/mountinfo", &table)]].concat();
    let find = |all: &[(&str, &str)], name: &str| {
        Some(all.iter().find(|(key, _)| *key == name)?.1.replace("ID", ID))
    };
    Machine::of(&Source { file: &|path| find(&files, path), variable: &|name| find(variables, name) })
}

#[test]
fn containers_are_recognised_and_hosts_are_not() {
    let disk = "/ / ext4";
    let layers = "/ / overlay";
    let v2 = ("/proc/1/cgroup", "0::/\n");
    let group = |line| ("/proc/1/cgroup", line);
    let marked = ("/.dockerenv", "");
    let docker_hosts = "/var/lib/docker/containers/ID/hosts /etc/hosts ext4";
    let pod_hosts = "/var/lib/kubelet/pods/4f-1/etc-hosts /etc/hosts xfs";
    let sandbox = "/var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes/ID/hostname /etc/hostname xfs";
    let exported = [("COMPOSE_PROJECT_NAME", "x"), ("KUBERNETES_SERVICE_HOST", "x"), ("DOCKER_IMAGE", "x")];
    for (mounts, files, variables, expected) in [
        (&[disk][..], &[group("0::/init.scope\n")][..], &exported[..], "host"),
        (&[disk], &[marked, v2], &[], "host"),
        (&[disk], &[group("1:cpu:/podcasts.slice/docker.service\n")], &[], "host"),
        (&[disk], &[("/run/systemd/container", "wsl\n")], &[], "host"),
        (&[layers, docker_hosts], &[marked, v2], &[], "docker ID"),
        (&["/ / zfs"], &[group("4:pids:/docker/ID\n")], &[], "docker ID"),
        (&[layers], &[group("0::/system.slice/docker-ID.scope\n")], &[], "docker ID"),
        (
            &[layers],
            &[marked],
            &[("COMPOSE_SERVICE", "a"), ("IMAGE_NAME", "i:1")],
            "docker docker-compose i:1",
        ),
        (&[layers], &[marked], &[("DOCKER_SWARM_MODE", "1")], "docker docker-swarm"),
        (
            &[layers],
            &[("/run/.containerenv", "name=\"n\"\nimage=\"quay.io/a:1\"\n"), v2],
            &[],
            "podman quay.io/a:1",
        ),
        (&[layers], &[group("3:cpu:/machine.slice/libpod-ID.scope\n")], &[], "podman ID"),
        (&[layers, sandbox, pod_hosts], &[v2], &[], "containerd kubernetes ID"),
        (&[layers], &[group("2:pids:/kubepods/burstable/pod1/ID\n")], &[], "kubernetes ID"),
        (&[layers, pod_hosts], &[("/run/.containerenv", "")], &[], "cri-o kubernetes"),
        (&[disk], &[("/proc/1/environ", "A=1\0container=lxc\0"), v2], &[], "lxc"),
        (&[disk], &[group("2:pids:/lxc.payload.box\n")], &[], "lxc"),
        (&[disk], &[("/run/host/container-manager", "systemd-nspawn\n"), v2], &[], "systemd-nspawn"),
        (&[disk], &[group("2:pids:/machine.slice/systemd-nspawn@box.service\n")], &[], "systemd-nspawn"),
    ] {
        let words = look(mounts, files, variables).container.map_or("host".to_owned(), |found| {
            let orchestrator = found.orchestrator.map(|each| each.name().to_owned());
            [found.runtime, orchestrator, found.image, found.id]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" ")
        });
        assert_eq!(words.replace(ID, "ID"), expected, "{mounts:?} {files:?}");
    }
}

#[test]
fn only_what_the_mount_table_shows_to_last_counts() {
    let mounts = [
        "/ / overlay",
        r"/srv /my\040data ext4",
        r"/ /my\040data/tmp tmpfs",
        "/var/lib/docker/volumes/named/_data /data ext4",
        "/var/lib/docker/volumes/ID/_data /anonymous ext4",
        "/pods/1/volumes/kubernetes.io~empty-dir/x /scratch ext4",
        "/srv /covered ext4",
        "/ /covered tmpfs",
    ];
    let here = look(&mounts, &[("/.dockerenv", "")], &[]);
    for (path, expected) in [
        ("/my data/dsh", None),
        ("/data", None),
        ("/home/user", Some("not on a volume")),
        ("/my database", Some("`-v 'dsh-my-database:/my database'`")),
        ("/my data/tmp/x", Some("in memory")),
        ("/anonymous", Some("anonymous volume")),
        ("/scratch", Some("emptyDir")),
        ("/covered", Some("in memory")),
    ] {
        let warning = here.warning("It", Path::new(path));
        assert_eq!(warning.is_some(), expected.is_some(), "{path}");
        assert!(warning.unwrap_or_default().contains(expected.unwrap_or_default()), "{path}");
    }
    let system =
        |root| look(&[root], &[("/run/systemd/container", "lxc")], &[]).warning("It", Path::new("/data"));
    assert!(system("/ / btrfs").is_none() && system("/ / overlay").is_some());
}

#[test]
fn an_orchestrator_is_known_by_the_names_that_it_gives() {
    for (name, expected) in [
        ("my-app-dsh-1.my-app_default", Some(Orchestrator::Compose)),
        ("app_dsh_run_5f2c1a9e0b3d.app_default", Some(Orchestrator::Compose)),
        ("stack_dsh.1.x8k2m9q4w7e1r5t3y6u0i2o4p.stack_default", Some(Orchestrator::Swarm)),
        ("eager_turing.my_network", None),
        ("web-1.backend", None),
    ] {
        assert_eq!(resolver::orchestrator_of(name), expected, "{name}");
    }
}
