//! A bare MCP client, which can also do what a real one would not. It fails a test on any line that is not JSON-RPC.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};

use super::{PATIENCE, eventually};

/// Delivers one message.
type Input = Box<dyn FnMut(&[u8]) + Send>;

pub struct Client {
    /// On stdio.
    server: Option<Child>,
    pub notifications: Vec<Value>,
    /// Added to every request, as the newest revision has it.
    pub meta: Option<Value>,
    /// If it is wanted: all that the server has said, each with the method that it answers.
    pub transcript: Option<Vec<(Value, Option<String>)>>,
    /// How long it waits for a message.
    pub patience: Duration,
    methods: HashMap<u64, String>,
    input: Option<Input>,
    output: BufReader<PipeReader>,
    responses: HashMap<u64, Value>,
    last_id: u64,
}

pub struct Reply {
    pub text: String,
    pub is_error: bool,
    /// The whole result.
    pub result: Value,
}

impl Client {
    /// Without a handshake.
    pub fn spawn(mut command: Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = server.stdin.take().unwrap();
        let output = OwnedFd::from(server.stdout.take().unwrap());
        let input = move |line: &[u8]| input.write_all(&[line, b"\n"].concat()).unwrap();
        let mut client = Self::over(Box::new(input), output.into());
        client.server = Some(server);
        client
    }

    /// `output` has a message on each line.
    pub fn over(input: Input, output: PipeReader) -> Self {
        let input = Some(input);
        let output = BufReader::new(output);
        Self {
            server: Default::default(),
            notifications: Default::default(),
            meta: Default::default(),
            transcript: Default::default(),
            patience: PATIENCE,
            methods: Default::default(),
            input,
            output,
            responses: Default::default(),
            last_id: 0,
        }
    }

    pub fn connect(command: Command) -> Self {
        let mut client = Self::spawn(command);
        client.initialize("2025-11-25");
        client
    }

    pub fn initialize(&mut self, revision: &str) -> Value {
        self.initialize_with(revision, json!({}))
    }

    pub fn initialize_with(&mut self, revision: &str, capabilities: Value) -> Value {
        let identity = json!({ "name": "tests", "version": "1" });
        let result = self.request(
            "initialize",
            json!({ "protocolVersion": revision, "capabilities": capabilities, "clientInfo": identity }),
        );
        self.notify("notifications/initialized", json!({}));
        result
    }

    /// Has it speak the newest revision, which has no handshake and no session.
    pub fn be_stateless(&mut self) {
        self.meta = Some(json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }));
    }

    pub fn pid(&self) -> i32 {
        self.server.as_ref().unwrap().id() as i32
    }

    pub fn send_line(&mut self, line: impl AsRef<[u8]>) {
        self.input.as_mut().unwrap()(line.as_ref());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_line(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        self.methods.insert(self.last_id, method.to_owned());
        for (key, value) in self.meta.iter().filter_map(Value::as_object).flatten() {
            params["_meta"][key] = value.clone();
        }
        self.send_line(
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }).to_string(),
        );
        self.last_id
    }

    /// Reads messages until `found` has what it wants.
    #[track_caller]
    pub fn until<T>(&mut self, mut found: impl FnMut(&mut Self) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(value) = found(self) {
                return value;
            }
            if self.output.buffer().is_empty() {
                let left = self.patience.saturating_sub(started.elapsed()).try_into().unwrap();
                let ready = poll(&mut [PollFd::new(self.output.get_ref(), PollFlags::IN)], Some(&left));
                assert_ne!(ready, Ok(0), "the server is silent");
            }
            let mut line = String::new();
            assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the server has exited");
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            assert_eq!(message["jsonrpc"], "2.0", "not JSON-RPC: {line}");
            // The server's own requests have ids too, and wait among the notifications.
            let answered = message["id"].as_u64().filter(|_| message["method"].is_null());
            let method = answered.and_then(|id| self.methods.remove(&id));
            self.transcript.iter_mut().for_each(|all| all.push((message.clone(), method.clone())));
            match answered {
                Some(id) => drop(self.responses.insert(id, message)),
                None => self.notifications.push(message),
            }
        }
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.first_response(&[id])
    }

    #[track_caller]
    pub fn first_response(&mut self, ids: &[u64]) -> Value {
        self.until(|client| ids.iter().find_map(|id| client.responses.remove(id)))
    }

    #[track_caller]
    pub fn result(&mut self, id: u64) -> Value {
        let mut response = self.response(id);
        assert!(response["error"].is_null(), "{response}");
        response["result"].take()
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(id)
    }

    #[track_caller]
    pub fn await_notification(&mut self, method: &str) -> Value {
        self.until(|client| {
            Some(
                client
                    .notifications
                    .remove(client.notifications.iter().position(|each| each["method"] == method)?),
            )
        })
    }

    pub fn tools(&mut self) -> Vec<Value> {
        std::mem::take(self.request("tools/list", json!({}))["tools"].as_array_mut().unwrap())
    }

    pub fn tool(&mut self, name: &str) -> Option<Value> {
        self.tools().into_iter().find(|tool| tool["name"] == name)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// The same, asking for progress under the token `p`.
    pub fn begin_with_progress(&mut self, tool: &str, arguments: Value) -> u64 {
        let meta = json!({ "progressToken": "p" });
        self.send("tools/call", json!({ "name": tool, "arguments": arguments, "_meta": meta }))
    }

    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Reply {
        let result = self.result(id);
        Reply {
            text: result["content"][0]["text"].as_str().unwrap().to_owned(),
            is_error: result["isError"] == true,
            result,
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Reply {
        let reply = self.call(tool, arguments);
        assert!(!reply.is_error, "{tool} failed: {}", reply.text);
        reply
    }

    /// Returns the error's words, in either form of reply.
    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.call(tool, arguments);
        assert!(reply.is_error, "{tool} succeeded: {}", reply.text);
        reply["error"].as_str().unwrap_or(&reply.text).to_owned()
    }

    /// Returns the words of the protocol's error.
    #[track_caller]
    pub fn lacks(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.begin(tool, arguments);
        let response = self.response(id);
        assert_eq!(response["error"]["code"], -32602, "{response}");
        response["error"]["message"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn bash(&mut self, command: &str) -> Reply {
        self.call("bash", json!({ "command": command }))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn sh(&mut self, command: &str) -> String {
        let reply = self.ok("bash", json!({ "command": command }));
        reply["stdout"].as_str().unwrap_or(reply.own_text()).to_owned()
    }

    /// Returns the task's id. Needs JSON replies.
    #[track_caller]
    pub fn background(&mut self, command: &str) -> String {
        self.call("bash", json!({ "command": command, "run_in_background": true })).get("task_id").to_owned()
    }

    /// The same, once the task has printed this line. It then goes on with the command.
    #[track_caller]
    pub fn background_after(&mut self, line: &str, command: &str) -> String {
        let task = self.background(&format!("echo {line}; {command}"));
        eventually("the task has printed", || {
            self.call("get_task_output", json!({ "task_id": task }))
                .get("stdout")
                .starts_with(&format!("{line}\n"))
        });
        task
    }

    /// How many processes in the sandbox have exactly this command line.
    pub fn count(&mut self, command_line: &str) -> usize {
        self.sh("ps -eo args").lines().filter(|line| *line == command_line).count()
    }

    /// Closes standard input, and waits for the server to exit.
    pub fn leave(&mut self) -> std::process::ExitStatus {
        self.input = None;
        let server = self.server.as_mut().unwrap();
        eventually("the server exits", || server.try_wait().unwrap().is_some());
        server.wait().unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}

impl Reply {
    /// A text reply, without a last line that tells of changed files.
    pub fn own_text(&self) -> &str {
        let last_line = self.text.rfind('\n').map_or(0, |end| end + 1);
        if self.text[last_line..].contains("; checkpoint_id=") { &self.text[..last_line] } else { &self.text }
    }

    /// A string field of a JSON reply.
    #[track_caller]
    pub fn get(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_else(|| panic!("no {field} in {}", self.text))
    }
}

impl std::ops::Index<&str> for Reply {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.result["structuredContent"][field]
    }
}
