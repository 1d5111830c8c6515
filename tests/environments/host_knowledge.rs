//! What sandboxes and builds get from the host with no step by anyone.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::assert_has;
use crate::harness::{BUSYBOX, World, run};

#[test]
fn the_hosts_certificates_and_git_identity_are_there_and_nothing_else_of_its_own() {
    let mut world = World::new();
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
        -keyout app/key.pem -out app/own.pem";
    world.write("app/Dockerfile", format!("FROM {BUSYBOX}\nRUN cp $SSL_CERT_FILE /trusted\n"));
    run(world.command_for("openssl").args(make.split_whitespace())).ok();
    let git =
        "[user]\nname = A \\\"B\\\" C\nemail = a@example.com\nsigningkey = K\n[credential]\nhelper = store\n";
    world.variables.extend([
        ("SSL_CERT_FILE", world.path("app/own.pem").display().to_string()),
        ("SSL_CERT_DIR", world.path("none").display().to_string()),
        ("GIT_CONFIG_GLOBAL", world.write("gitconfig", git)),
    ]);
    world.configure("environment = { EVERYWHERE = 'yes' }");
    world.copy("default", &[]);
    let mut client = world.serve();
    client.background("openssl s_server -www -accept 8443 -cert own.pem -key key.pem");
    client.sh("until curl -sk https://localhost:8443; do sleep 0.05; done");
    client.sh("curl -sSf https://localhost:8443 && python3 -c \"from urllib.request import *; urlopen('https://localhost:8443')\"");
    let commit =
        "git init -q; git commit -qm one --allow-empty; git log --format='%an %ae'; echo $EVERYWHERE";
    assert_eq!(client.sh(commit), "A \"B\" C a@example.com\nyes\n");
    assert_eq!(client.sh("git config --get-regexp 'signingkey|credential' | wc -l"), "0\n");

    world.copy("built", &["--dockerfile", "--yes"]);
    world.agent("built", "cmp own.pem /trusted");
}

#[test]
fn a_build_goes_through_the_hosts_proxy_and_never_sees_its_password() {
    build_through_a_proxy(|world, url| world.variables.push(("http_proxy", url)));
}

#[test]
fn a_build_prefers_the_proxy_of_the_settings() {
    build_through_a_proxy(|world, url| {
        world.variables.push(("http_proxy", "http://127.0.0.1:1".to_owned()));
        world.configure(&format!("security.proxy = '{url}'"));
    });
}

#[test]
fn a_build_takes_the_proxy_of_the_docker_cli() {
    build_through_a_proxy(|world, url| {
        let settings = serde_json::json!({ "proxies": { "default": { "httpProxy": url } } });
        world.write("docker/config.json", settings.to_string());
        world.variables.push(("DOCKER_CONFIG", world.path("docker").display().to_string()));
    });
}

fn build_through_a_proxy(name_it: fn(&mut World, String)) {
    let mut world = World::new();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = proxy.local_addr().unwrap();
    name_it(&mut world, format!("http://me:sesame@{address}"));
    let asked = std::thread::spawn(move || {
        let (mut stream, _) = proxy.accept().unwrap();
        let head: Vec<_> =
            BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\npackage\n").unwrap();
        head.join("\n")
    });
    world.write(
        "app/Dockerfile",
        // The port keeps the engine from answering out of its cache.
        format!(
            "FROM {BUSYBOX}\nRUN wget -qO /got http://packages.invalid/a && env > /variables # {address}\n"
        ),
    );
    world.copy("default", &["--dockerfile", "--yes"]);
    assert_has!(
        asked.join().unwrap(),
        "GET http://packages.invalid/a",
        "Proxy-Authorization: Basic bWU6c2VzYW1l"
    );
    let seen = world.agent("default", "cat /got /variables; env");
    assert_has!(seen, "package\n", "http_proxy=");
    assert!(!seen.contains("sesame"), "{seen}");
}
