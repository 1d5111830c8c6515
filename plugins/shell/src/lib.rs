//! The `shell` plugin: commands, tasks and sessions.

mod decoder;
mod output;
mod report;
mod sessions;
mod tasks;
mod whoami;

dsh_sdk::plugin!("../plugin.json", {
    "bash" => tasks::bash,
    "get_task_output" => tasks::get_task_output,
    "send_input" => tasks::send_input,
    "cancel_task" => tasks::cancel_task,
    "list_sessions" => sessions::list_sessions,
    "get_session_state" => sessions::get_session_state,
    "destroy_session" => sessions::destroy_session,
    "whoami" => whoami::run,
});
