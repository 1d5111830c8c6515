//! The shell plugin.

use serde_json::json;

use crate::assert_has;
use crate::harness::{BUSYBOX, Backend, Client, Reply, World, docker, eventually, memory_kib};

fn in_session(client: &mut Client, command: &str) -> Reply {
    client.call("bash", json!({ "command": command, "session_id": "s" }))
}

/// The reply to a command that ran into its deadline, which grows until the command has printed by then.
fn past_its_deadline(client: &mut Client, command: &str) -> Reply {
    let mut replies = [500, 2000, 8000, 32_000]
        .into_iter()
        .map(|timeout| client.call("bash", json!({ "command": command, "timeout": timeout })));
    replies.find(|reply| reply["stdout"] != "").unwrap()
}

fn output(client: &mut Client, task: &str) -> Reply {
    client.call("get_task_output", json!({ "task_id": task }))
}

#[test]
pub fn nothing_waits_for_input() {
    let world = World::new();
    let mut client = world.serve();
    assert_eq!(client.sh("sort; echo end"), "end\n");
    let task = client.background("sort; echo end");
    assert_eq!(client.ok("get_task_output", json!({ "task_id": task, "wait": true }))["stdout"], "end\n");
    let commit = "git init -q; git -c user.name=a -c user.email=a@b commit --allow-empty";
    assert_has!(client.bash(commit).get("stderr"), "empty commit message");
    assert_has!(client.bash("read -r line </dev/tty").get("stderr"), "/dev/tty");
}

#[test]
pub fn a_child_lives_on_and_keeps_to_its_own_log() {
    let world = World::new();
    let mut client = world.serve();
    let reply =
        client.bash("(until [ -e go ]; do sleep 0.05; done; echo late; touch said; sleep 600) & echo up");
    assert_eq!((reply.get("stdout"), reply.get("status")), ("up\n", "completed"));
    assert_eq!(client.sh("touch go; until [ -e said ]; do sleep 0.05; done; echo next"), "next\n");
    eventually("its log has the line", || {
        output(&mut client, reply.get("task_id"))["stdout"] == "up\nlate\n"
    });
    eventually("it sleeps", || client.count("sleep 600") == 1);
    assert_eq!(client.ok("list_sessions", json!({}))["tasks"][0]["task_id"], reply["task_id"]);
    client.ok("cancel_task", json!({ "task_id": reply["task_id"] }));
    assert_eq!(client.count("sleep 600"), 0);
}

#[test]
fn a_command_does_what_bash_does_with_that_script() {
    let world = World::new();
    let mut client = world.serve();
    let huge = format!("x='{}'; echo ${{#x}}", "a".repeat(3_000_000));
    for script in [
        "cat <<EOF\nno final newline\nEOF",
        "cat <<EOF\nnever closed",
        "echo kept # comment",
        "echo before\necho 'unclosed",
        "echo continued \\",
        "echo before\n)\necho after",
        "set -e; false; echo unreached",
        "set -u; echo $nothing; echo unreached",
        "trap 'echo bye' EXIT; echo hi; exit 3",
        "trap 'echo failed' ERR; false",
        "exec echo replaced",
        "echo $# $LINENO\necho $LINENO",
        "echo out >/dev/stdout; exec 3>&1 >/dev/null; echo three >&3",
        "yes | head -1; echo ${PIPESTATUS[@]}",
        "cat <(echo substituted); jobs; wait",
        "kill -TERM $$",
        "main() { echo ran; }; if [[ ${BASH_SOURCE[0]} == \"$0\" ]]; then main; fi",
        &huge,
    ] {
        client.ok("write_file", json!({ "path": "/tmp/script", "content": script, "overwrite": true }));
        let ours = client.bash(script);
        let theirs = client.bash("bash /tmp/script");
        assert_eq!(
            (&ours["stdout"], &ours["exit_code"]),
            (&theirs["stdout"], &theirs["exit_code"]),
            "{:.60}",
            script
        );
        assert_eq!(
            ours.get("stderr").replace("/dev/fd/63", "/tmp/script"),
            theirs.get("stderr").replace("Terminated\n", ""),
            "{:.60}",
            script
        );
    }
    assert_eq!(client.bash("set -x; echo traced").get("stderr").trim_start_matches('+'), " echo traced\n");
    assert_has!(client.fails("bash", json!({ "command": "echo a\0b" })), "NUL");
}

#[test]
pub fn a_session_keeps_its_state_whatever_a_command_does() {
    for image in ["dsh-default:latest", BUSYBOX] {
        let world = World::new().with_image(image);
        let mut client = world.serve();
        let codes = ["mkdir d; cd d; export V=1", "exit 7", "set -e; false"]
            .map(|command| in_session(&mut client, command)["exit_code"].clone());
        assert_eq!(codes, [0, 7, 1]);
        for hostile in [
            "echo 'unclosed",
            "exec true",
            "kill -9 $$",
            "set -eux; trap 'exit 9' EXIT",
            "exec >&- 2>&-",
            "readonly V",
            "alias cd=exit",
        ] {
            in_session(&mut client, hostile);
            let reply = in_session(&mut client, "echo $V");
            assert_eq!(
                (reply.get("stdout"), reply.get("stderr"), reply.get("working_directory")),
                ("1\n", "", "/workspace/d"),
                "{image}: {hostile}"
            );
        }
        in_session(
            &mut client,
            "unalias cd; trap 'true' EXIT; V=2; plain='a \"b\"\n$c'\\''d'; alias hi='echo it'\\\\\\''s'; unset USER",
        );

        world.ok(&["stop", "default"]);
        let mut client = world.serve();
        assert_eq!(
            in_session(&mut client, "echo \"$V $plain ${USER-unset}\"\nhi")["stdout"],
            "2 a \"b\"\n$c'd unset\nit's\n",
            "{image}"
        );
        assert_eq!(
            client.ok("get_session_state", json!({ "session_id": "s" }))["environment"],
            json!({ "V": "2" })
        );
        assert_eq!(client.sh("echo ${V-fresh}; pwd"), "fresh\n/workspace\n");

        client.sh("rmdir d");
        assert_has!(
            in_session(&mut client, "touch misplaced").get("stderr"),
            "cannot enter /workspace/d",
            "not run"
        );
        assert_eq!(in_session(&mut client, "ls; pwd; echo $V")["stdout"], "/workspace\n2\n");
    }
}

#[test]
pub fn sessions_keep_functions_and_arrays_and_can_be_managed() {
    let world = World::new();
    let mut client = world.serve();
    in_session(
        &mut client,
        "shopt -s extglob\nf() { case $1 in @(a|b)) echo ${list[1]} ${map[k]};; esac; }; list=(x 'y z'); \
         declare -A map=([k]=v)",
    );
    in_session(
        &mut client,
        "cd() { exit 3; }; builtin() { exit 4; }; printf() { :; }; .() { :; }; builtin_cd=1; command cd /tmp",
    );
    assert_eq!(in_session(&mut client, "f a; pwd")["stdout"], "y z v\n/tmp\n");

    in_session(&mut client, "kept=1; exit 7");
    in_session(&mut client, "die() { local kept=local PATH=/nowhere; exit 1; }; die");
    assert_eq!(in_session(&mut client, "echo $kept | cat")["stdout"], "1\n");
    if world.backend.runs_programs() {
        assert_has!(in_session(&mut client, "kept=2; exec true").get("note"), "session is unchanged");
    }

    let copy = client.call(
        "bash",
        json!({ "command": "f b; command cd /; list=()", "session_id": "s", "run_in_background": true }),
    );
    assert_eq!(
        client.ok("get_task_output", json!({ "task_id": copy["task_id"], "wait": true }))["stdout"],
        "y z v\n"
    );
    assert_eq!(in_session(&mut client, "f a; pwd")["stdout"], "y z v\n/tmp\n");

    assert_eq!(client.ok("list_sessions", json!({}))["sessions"]["s"]["working_directory"], "/tmp");
    client.ok("destroy_session", json!({ "session_id": "s" }));
    assert_has!(client.fails("get_session_state", json!({ "session_id": "s" })), "no session");
}

#[test]
pub fn a_reply_names_a_session_that_continues() {
    let world = World::new();
    let mut text = world.serve_text();
    let mut client = world.serve();
    assert_eq!(text.sh("echo same"), "same\n");
    let moved = text.sh("cd /tmp");
    let session = moved.split("session_id=").nth(1).unwrap().trim_end_matches(']');
    assert_eq!(text.ok("bash", json!({ "command": "pwd", "session_id": session })).text, "/tmp\n");

    let unchanged = client.bash("true")["session_id"].clone();
    client.ok("bash", json!({ "command": "X=5", "session_id": unchanged }));
    assert_eq!(client.ok("bash", json!({ "command": "echo $X", "session_id": unchanged }))["stdout"], "5\n");
    assert_has!(
        client.fails("bash", json!({ "command": "touch ran", "session_id": "sess-00000000" })),
        "expired"
    );
    assert!(!world.workspace("ran").exists());
}

#[test]
pub fn a_deadline_or_a_cancel_leaves_no_process() {
    let world = World::unprivileged();
    let mut client = world.serve();
    let command = "setsid sleep 901 & (nohup sleep 901 >/dev/null 2>&1 &); $(sudo true 2>/dev/null && echo sudo) setsid -f sleep 901; trap '' TERM; \
        echo began; sleep 901";
    let reply = past_its_deadline(&mut client, command);
    assert!(reply.is_error);
    assert_eq!(
        (reply.get("stdout"), reply.get("status"), client.count("sleep 901")),
        ("began\n", "timed_out", 0)
    );

    let task = client.background(command);
    eventually("all four run", || client.count("sleep 901") == 4);
    client.ok("cancel_task", json!({ "task_id": task }));
    assert_eq!((output(&mut client, &task).get("status"), client.count("sleep 901")), ("cancelled", 0));

    let call = client.begin("bash", json!({ "command": command }));
    eventually("all four run", || client.count("sleep 901") == 4);
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    eventually("none is left", || client.count("sleep 901") == 0);

    let task = client.background("sleep 902");
    let wait = client.begin_with_progress("get_task_output", json!({ "task_id": task, "wait": true }));
    client.await_notification("notifications/progress");
    client.notify("notifications/cancelled", json!({ "requestId": wait }));
    eventually("the wait is over", || {
        world
            .trail("default")
            .last()
            .is_some_and(|[phase, action, ..]| phase == "outcome" && action == "tool.call")
    });
    assert_eq!(output(&mut client, &task)["status"], "running");
}

#[test]
pub fn a_slow_command_becomes_a_task_and_the_project_s_limit_ends_it() {
    let world = World::new().with_settings("max_execution_time = 6");
    let mut client = world.serve();
    let unlimited = client.background("sleep 600");
    world.configure("reply_after = 1");
    // On a busy machine, a command may not have printed within that second.
    let mut replies = (0..20).map(|_| client.bash("echo so far; sleep 80; echo ok"));
    let reply = replies.find(|reply| reply["stdout"] == "so far\n").unwrap();
    world.configure("");
    assert_eq!(
        (reply.is_error, reply.get("status"), reply.get("stdout"), &reply["exit_code"]),
        (false, "running", "so far\n", &json!(null))
    );
    eventually("a reply says that it ended", || {
        client.bash("true")["notices"].to_string().contains(&format!("{} timed out", reply.get("task_id")))
    });
    assert_eq!(output(&mut client, &unlimited)["status"], "running");
}

#[test]
pub fn a_task_s_result_can_be_read_again_and_again() {
    let world = World::new();
    let mut client = world.serve();
    let task = client.background("echo out; echo err >&2; exit 3");
    client.call("get_task_output", json!({ "task_id": task, "wait": true }));
    for restart in ["", "", "server", "sandbox"] {
        match (restart, world.backend) {
            ("sandbox", Backend::Docker) => drop(docker(&["restart", &world.container("default")])),
            ("sandbox", Backend::Native) => crate::harness::kill(
                crate::harness::native_sandbox_of(&world.path("data/projects/default")).unwrap(),
            ),
            ("sandbox", Backend::Kubernetes) => world.delete_objects("pod"),
            ("sandbox", _) => world.kill_keeper("default"),
            _ => {}
        }
        if !restart.is_empty() {
            client = world.serve();
        }
        let reply = output(&mut client, &task);
        assert_eq!(
            (reply.is_error, reply.get("stdout"), reply.get("stderr"), &reply["exit_code"]),
            (true, "out\n", "err\n", &json!(3))
        );
    }
    assert_has!(client.fails("get_task_output", json!({ "task_id": "../../etc" })), "no task");
}

#[test]
pub fn an_ending_is_announced_once() {
    let world = World::new();
    let mut client = world.serve_text();
    client.ok(
        "bash",
        json!({ "command": "until [ -e go ]; do sleep 0.05; done; echo no $((6 * 7)) >&2; echo out; exit 4", "run_in_background": true }),
    );
    let mut said = String::new();
    eventually("a reply says so", || {
        said = client.sh("touch go");
        said.contains("ended with exit 4: until")
    });
    assert_has!(said, "-> no 42]");
    assert_eq!(client.sh("echo quiet"), "quiet\n");
}

#[test]
pub fn long_output_keeps_both_ends_and_can_be_read_whole() {
    let world = World::new();
    let mut client = world.serve();
    let reply = client.bash("seq 1 200000; echo buried >&2; seq 200001 400000; echo LAST; exit 5");
    let stdout = reply.get("stdout");
    assert!(stdout.starts_with("1\n2\n") && stdout.ends_with("400000\nLAST\n") && stdout.len() < 30_000);
    assert_eq!((reply.get("stderr"), &reply["exit_code"]), ("buried\n", &json!(5)));
    assert_has!(stdout, format!("{} bytes left out", reply["omitted_bytes"]), "get_task_output");

    let (head, marker) = stdout.split_once('[').unwrap();
    let mut whole = head.to_owned();
    let mut offset = json!(marker.split("offset=").nth(1).unwrap().split(']').next().unwrap());
    while offset != reply["output_bytes"] {
        let page = client.call("get_task_output", json!({ "task_id": reply["task_id"], "offset": offset }));
        whole += page.get("stdout");
        offset = page["next_offset"].clone();
    }
    assert!(whole == (1..=400_000).map(|number| format!("{number}\n")).collect::<String>() + "LAST\n");

    let wide = client.sh("python3 -c 'print(\"€\" * 500000, end=\"\")'");
    assert!(wide.len() < 30_000 && wide.starts_with('€') && wide.ends_with('€') && !wide.contains("\\x"));
}

#[test]
fn a_line_that_spans_the_other_stream_hides_none_of_it() {
    let world = World::new();
    let mut client = world.serve();
    let task = client.background(
        "after() { until [ -e $1 ]; do sleep 0.05; done; }; seq -f %099g 24; printf Build; \
        after 2405; seq -f %099g 400 >&2; after 42405; echo done",
    );
    for size in [2405, 42_405] {
        eventually("the log has it", || output(&mut client, &task)["output_bytes"] == size);
        client.sh(&format!("touch {size}"));
    }
    let reply = client.ok("get_task_output", json!({ "task_id": task, "wait": true }));
    assert!(reply.get("stdout").ends_with("24\nBuilddone\n"));
    assert_has!(reply.get("stderr"), "bytes left out", "offset=2405]");
}

#[test]
fn a_flood_takes_flat_memory_and_capped_disk() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("seq 1 400000");
    let processes = [client.pid(), world.keeper("default").unwrap()];
    let before = processes.map(|pid| memory_kib(pid, "VmHWM"));
    let mut reply = client.bash("head -c 2G /dev/zero; echo LAST");
    while reply["status"] == "running" {
        reply = client.call("get_task_output", json!({ "task_id": reply["task_id"], "wait": true }));
    }
    assert_eq!((&reply["exit_code"], &reply["output_bytes"]), (&json!(0), &json!((2u64 << 30) + 5)));
    assert!(reply.get("stdout").ends_with("LAST\n") && reply.get("stdout").len() < 30_000);
    for (pid, before) in processes.into_iter().zip(before) {
        assert!(memory_kib(pid, "VmHWM") < before + 32_000);
    }
    let number = |text: String| text.split_whitespace().find_map(|word| word.parse::<u64>().ok()).unwrap();
    assert!(number(client.sh("du -sm /.dsh/tasks")) < 25);
    assert!(number(client.sh("grep VmHWM /proc/$(pgrep -f '^dsh-helper daemon')/status")) < 32_000);
    let gap = client.ok("get_task_output", json!({ "task_id": reply["task_id"], "offset": 1u64 << 30 }));
    assert_has!(&gap.get("stdout")[..200], "bytes are gone");
}

#[test]
pub fn any_bytes_come_back_as_readable_text() {
    let world = World::new();
    let mut client = world.serve();
    for (command, expected) in [
        (r"printf 'a\377\000b'", r"a\xFF\x00b"),
        (r"printf '\303'; sleep 1; printf '\251'", "é"),
        (r"printf '  a \n\n\t'", "  a \n\n\t"),
        (
            r#"for i in $(seq 9000); do printf '\r\033[32m%d done\033[0m' $i; done; printf '\na\r\nb\r\n'"#,
            "9000 done\na\r\nb\r\n",
        ),
    ] {
        assert_eq!(client.sh(command), expected);
    }
    let task = client.background(r"printf 'a\303'; until [ -e go ]; do sleep 0.05; done; printf '\251'");
    eventually("half a character is out", || output(&mut client, &task)["output_bytes"] == 2);
    let first = output(&mut client, &task);
    client.sh("touch go");
    let rest = client
        .ok("get_task_output", json!({ "task_id": task, "wait": true, "offset": first["next_offset"] }));
    assert_eq!((first.get("stdout"), rest.get("stdout")), ("a", "é"));
}

#[test]
pub fn a_terminal_drives_a_repl_a_prompt_and_ctrl_c() {
    let world = World::new();
    let mut client = world.serve();
    let mut converse = |command: &str, steps: &[(&str, &str)]| {
        let task = client.call("bash", json!({ "command": command, "tty": true })).get("task_id").to_owned();
        for (prompt, input) in steps {
            eventually(prompt, || output(&mut client, &task).get("stdout").ends_with(prompt));
            client.call("send_input", json!({ "task_id": task, "input": input }));
        }
        client.call("get_task_output", json!({ "task_id": task, "wait": true }))
    };
    let steps = [
        (">>> ", "6 * 7\n"),
        ("42\n>>> ", "import time; print('zz'); time.sleep(600)\n"),
        ("zz\n", "\u{3}"),
        ("KeyboardInterrupt\n>>> ", "exit()\n"),
    ];
    assert_eq!(converse("python3 -q", &steps)["exit_code"], 0);
    assert_eq!(
        converse("read -p 'Sure? [y/n] ' answer; echo got $answer", &[("[y/n] ", "y\n")])["stdout"],
        "Sure? [y/n] y\ngot y\n"
    );
    assert_eq!(converse("echo ready; sleep 600", &[("ready\n", "\u{3}")])["exit_code"], 130);

    // On a busy machine, a program may be silent for so long that a reply goes without its next words.
    eventually("each reply waits for the program's answer", || {
        let asked =
            client.call("bash", json!({ "command": "read -p 'Name: ' name; echo hello $name", "tty": true }));
        let answered = client.ok("send_input", json!({ "task_id": asked["task_id"], "input": "Ada\n" }));
        (asked.get("stdout"), answered.get("stdout"), answered.get("status"))
            == ("Name: ", "Ada\nhello Ada\n", "completed")
    });
    let piped = client.background("sleep 600");
    assert_has!(client.fails("send_input", json!({ "task_id": piped, "input": "x" })), "tty: true");
}

#[test]
fn text_replies_are_short_and_complete() {
    let world = World::new();
    let mut client = world.serve_text();
    let calls = [
        ("bash", json!({ "command": "echo out; echo err >&2; exit 3" })),
        ("bash", json!({ "command": "true" })),
        ("bash", json!({ "command": " " })),
        ("write_file", json!({ "path": "a.txt", "content": "one\ntwo\n" })),
        ("write_file", json!({ "path": "a.txt", "content": "" })),
        ("edit_file", json!({ "path": "a.txt", "old_string": "two", "new_string": "three" })),
        ("edit_file", json!({ "path": "a.txt", "old_string": "threw", "new_string": "four" })),
        ("read_file", json!({ "path": "a.txt", "length": 1 })),
        ("read_file", json!({ "path": "." })),
        ("read_file", json!({ "path": "missing" })),
        ("search_files", json!({ "pattern": "t.*e" })),
        ("list_ports", json!({})),
        ("list_sessions", json!({})),
        ("list_projects", json!({})),
        ("write_trace", json!({ "type": "agent", "text": "note" })),
    ];
    let transcript = calls.map(|(tool, arguments)| {
        let reply = client.call(tool, arguments.clone());
        format!("> {tool} {arguments}{}\n{}\n", if reply.is_error { " (error)" } else { "" }, reply.text)
    });
    insta::assert_snapshot!(transcript.join("\n"));
}

#[test]
pub fn a_busy_loop_is_stopped_and_its_output_comes_as_it_is_written() {
    let world = World::new();
    let mut client = world.serve();
    let size = |client: &mut Client| client.sh("sleep 0.2; wc -c < count");
    for spin in ["while :; do echo >> count; done", "awk 'BEGIN { while (1) x++ }'"] {
        let command = format!("echo > count; echo began; {spin}");
        let reply = past_its_deadline(&mut client, &command);
        assert_eq!(
            (reply.get("stdout"), reply.get("status"), &reply["exit_code"]),
            ("began\n", "timed_out", &json!(124))
        );

        let task = client.background(&command);
        eventually("its output is there", || output(&mut client, &task)["stdout"] == "began\n");
        client.ok("cancel_task", json!({ "task_id": task }));
        assert_eq!(output(&mut client, &task)["status"], "cancelled");

        let call = client.begin("bash", json!({ "command": command }));
        eventually("it runs", || client.ok("list_sessions", json!({}))["tasks"] != json!([]));
        client.notify("notifications/cancelled", json!({ "requestId": call }));
        eventually("it has stopped", || client.ok("list_sessions", json!({}))["tasks"] == json!([]));
        assert_eq!(size(&mut client), size(&mut client));
    }
}
