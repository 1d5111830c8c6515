//! Tunnels.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::json;

use crate::assert_has;
use crate::harness::{Backend, Client, PATIENCE, World, docker, eventually, http_get};

/// What it does with a connection depends on the first byte.
const SERVER: &str = r#"
import base64, hashlib, socket, sys, threading
def serve(peer):
    with peer, peer.makefile("rb") as incoming:
        kind = incoming.read(1)
        if kind == b"c":
            peer.sendall(b"%d" % len(incoming.read()))
        elif kind == b"e":
            peer.sendall(incoming.readline())
        elif kind == b"d":
            try:
                while True: peer.sendall(bytes(1 << 20))
            except OSError: open("hung-up", "w")
        else:
            head = dict(line.strip().partition(b": ")[::2] for line in iter(incoming.readline, b"\r\n"))
            if b"Upgrade" not in head:
                return peer.sendall(b"HTTP/1.0 200 OK\r\n\r\npage")
            proof = hashlib.sha1(head[b"Sec-WebSocket-Key"] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
            peer.sendall(b"HTTP/1.1 101 OK\r\nSec-WebSocket-Accept: %s\r\n\r\n" % base64.b64encode(proof))
            while header := incoming.read(6):
                text = bytes(byte ^ header[2 + at % 4] for at, byte in enumerate(incoming.read(header[1] & 127)))
                peer.sendall(bytes([0x81, len(text)]) + text)
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
listener = socket.create_server((sys.argv[1], int(sys.argv[2])), family=family, backlog=512)
while True: threading.Thread(target=serve, args=(listener.accept()[0],)).start()
"#;

/// Returns the task.
fn listen(client: &mut Client, address: &str, port: u16) -> String {
    client.ok("write_file", json!({ "path": "server.py", "content": SERVER, "overwrite": true }));
    let task = client.background(&format!("python3 server.py {address} {port}"));
    eventually("it listens", || find(client, port)["listening"] == true);
    task
}

fn find(client: &mut Client, port: u16) -> serde_json::Value {
    let ports = client.ok("list_ports", json!({}))["ports"].clone();
    ports.as_array().unwrap().iter().find(|each| each["port"] == port).cloned().unwrap_or_default()
}

fn host_port(client: &mut Client, port: u16) -> u16 {
    find(client, port)["host_port"].as_u64().unwrap() as u16
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn connect(port: u16, first: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(first).unwrap();
    stream
}

fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
pub fn any_listener_becomes_reachable_on_loopback_only() {
    let world = World::new();
    let mut client = world.serve();
    assert_eq!(client.ok("list_ports", json!({}))["ports"], json!([]));
    for (address, port) in
        [("127.0.0.1", 7001), ("::1", 7002), ("0.0.0.0", 7003), ("$(hostname -i | awk '{print $NF}')", 7004)]
    {
        listen(&mut client, address, port);
        let host_port = host_port(&mut client, port);
        assert_eq!(http_get(host_port).unwrap(), "page", "{address}");
        assert!(TcpStream::connect(("127.0.0.2", host_port)).is_err());
    }
    if world.backend == Backend::Docker {
        assert_eq!(docker(&["port", &world.container("default")]), "");
    }
}

#[test]
fn a_port_keeps_its_number_if_that_is_allowed_and_free_and_a_database_is_no_web_page() {
    let world = World::on(Backend::Native);
    let theirs = TcpListener::bind("[::1]:0").unwrap();
    let [free, forbidden, taken] = [free_port(), free_port(), theirs.local_addr().unwrap().port()];
    world.configure(&format!("ports.allowed = [{free}, {taken}]"));
    let mut client = world.serve();
    let mut expose = |port: u16| client.ok("expose_port", json!({ "port": port })).get("url").to_owned();
    let keeps_number =
        [free, forbidden, taken].map(|port| expose(port) == format!("http://127.0.0.1:{port}"));
    assert_eq!(keeps_number, [true, false, false]);
    assert!(expose(5432).starts_with("postgresql://127.0.0.1:"));
}

#[test]
fn exposing_closing_and_clashes() {
    let world = World::on(Backend::Native);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let wanted = free_port();
    let taken = taken.local_addr().unwrap().port();
    world.configure(&format!("[ports]\nautomatic = false\nallowed = [{taken}, \"{wanted}-{wanted}\"]"));
    let mut client = world.serve();
    let mut text = world.serve_text();
    assert_has!(
        text.ok("expose_port", json!({ "port": 7000 })).text,
        "http://127.0.0.1:",
        "nothing is listening"
    );

    let task = listen(&mut client, "127.0.0.1", 7001);
    assert!(find(&mut client, 7001)["url"].is_null());
    assert_has!(
        client.fails("expose_port", json!({ "port": 7001, "host_port": taken })),
        format!("{taken} is taken by another program")
    );
    assert_has!(
        client.fails("expose_port", json!({ "port": 7001, "host_port": 5432 })),
        "outside the operator's range",
        wanted.to_string()
    );
    let exposed = client.ok("expose_port", json!({ "port": 7001, "host_port": wanted }));
    assert_eq!(exposed["url"], format!("http://127.0.0.1:{wanted}"));
    assert_has!(
        client.fails("expose_port", json!({ "port": 7000, "host_port": wanted })),
        "the tunnel to port 7001"
    );
    assert_eq!(http_get(wanted).unwrap(), "page");

    world.kill_keeper("default");
    assert_eq!(client.ok("get_task_output", json!({ "task_id": task }))["status"], "running");
    eventually("the tunnel is back", || http_get(wanted).is_ok());

    world.configure("");
    client.ok("close_port", json!({ "port": 7001 }));
    assert!(find(&mut client, 7001)["url"].is_null() && http_get(wanted).is_err());
    assert_has!(client.fails("close_port", json!({ "port": 7001 })), "not exposed");
    assert_has!(client.fails("expose_port", json!({ "port": 7001, "host_port": 5432 })), "outside");
}

#[test]
fn fixed_ports_work_without_a_server_and_a_clash_harms_nothing() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let fixed = free_port();
    let taken = taken.local_addr().unwrap().port();
    let world = World::new().with_settings(&format!(
        "ports = [{{ host = {fixed}, container = 80 }}, {{ host = {taken}, container = 81 }}]"
    ));
    let mut client = world.serve();
    listen(&mut client, "127.0.0.1", 80);
    assert_has!(find(&mut client, 81)["problem"], format!("{taken} is taken"));
    assert_has!(client.fails("close_port", json!({ "port": 80 })), "operator");
    drop(client);
    assert_eq!(http_get(fixed).unwrap(), "page");
    let old = fixed;
    let fixed = free_port();
    world.set("default", &format!("ports = [{{ host = {fixed}, container = 80 }}]"));
    eventually("the tunnel moves", || http_get(old).is_err() && http_get(fixed).is_ok());
    assert_eq!(http_get(fixed).unwrap(), "page");
    world.ok(&["stop", "default"]);
    assert!(TcpStream::connect(("127.0.0.1", fixed)).is_err());
}

#[test]
fn tunnels_carry_websockets_half_close_crowds_and_floods() {
    let world = World::on(Backend::Native);
    let mut client = world.serve();
    listen(&mut client, "127.0.0.1", 7000);
    let port = host_port(&mut client, 7000);

    let mut socket = connect(
        port,
        b"GET / HTTP/1.1\r\nUpgrade: websocket\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n",
    );
    let mut handshake = [0; 71];
    socket.read_exact(&mut handshake).unwrap();
    assert_has!(String::from_utf8_lossy(&handshake), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n");
    for letter in *b"abc" {
        let mut echo = [0; 3];
        socket
            .write_all(&[0x81, 0x81, 1, 2, 3, 4, letter ^ 1])
            .and_then(|()| socket.read_exact(&mut echo))
            .unwrap();
        assert_eq!(echo, [0x81, 1, letter]);
    }

    let upload = connect(port, &[b'c'; 5_000_001]);
    upload.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(upload), "5000000");

    let crowd: Vec<TcpStream> =
        (0..200).map(|number| connect(port, format!("e{number}").as_bytes())).collect();
    crowd.iter().for_each(|mut each| each.write_all(b"\n").unwrap());
    assert!(crowd.into_iter().enumerate().all(|(number, each)| rest(each) == format!("{number}\n")));

    // One download that nobody reads, and one that lasts as long as the commands do.
    let stalled = connect(port, b"d");
    let mut flowing = connect(port, b"d");
    std::thread::scope(|scope| {
        let commands = scope.spawn(|| (0..20).for_each(|_| assert_eq!(client.sh("echo hi"), "hi\n")));
        while !commands.is_finished() {
            flowing.read_exact(&mut vec![0; 1 << 20]).unwrap();
        }
    });
    stalled.shutdown(Shutdown::Write).unwrap();
    drop(stalled);
    eventually("the server hears that a client left", || world.workspace("hung-up").exists());
}
