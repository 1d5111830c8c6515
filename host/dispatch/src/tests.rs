use std::fs;

use dsh_plugin::{Registry, sections};

use super::*;
use crate::unit::{data_folder, project};

fn object(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

async fn answer(host: &Arc<Host>, tool: &str, arguments: Value) -> String {
    let answer = host.call(tool, object(arguments), Caller::default()).await;
    assert!(answer.is_error());
    answer.text()
}

#[tokio::test]
async fn a_call_that_cannot_work_makes_no_project() {
    let (_folder, data) = data_folder();
    let host = Host::new(data.clone(), None);
    assert_eq!(answer(&host, "bahs", json!({})).await, "There is no tool `bahs`. Did you mean `bash`?");
    assert_eq!(answer(&host, "bash", json!({})).await, "The argument `command` is required.");
    assert_eq!(Project::names(&data), []);
}

#[tokio::test]
async fn a_call_gets_its_project_and_the_tool_never_sees_the_name() {
    let (_folder, data) = data_folder();
    project(&data, "other", |_| ());
    let host = Host::new(data, None);
    for (named, expected) in [(json!(null), "default"), (json!(""), "default"), (json!("other"), "other")] {
        let arguments = object(json!({ "command": "true", "project_name": named }));
        let (call, _, arguments) = host.resolve("bash", arguments, &Caller::default()).await.unwrap();
        assert_eq!(call.project.unwrap().name.as_str(), expected);
        assert_eq!(Value::from(arguments), json!({ "command": "true" }));
    }
}

#[tokio::test]
async fn a_tool_that_is_turned_off_is_not_recommended() {
    let (_folder, data) = data_folder();
    let host = Host::new(data.clone(), None);
    let call = || answer(&host, "bash", json!({ "command": "true", "project_name": "x" }));
    assert_eq!(call().await, "There is no project `x`. Make one with create_project or `dsh create x`.");
    fs::write(data.config(), "tools.disabled = ['create_project']").unwrap();
    assert_eq!(call().await, "There is no project `x`.");
}

#[test]
fn the_built_in_tools_have_advice_for_every_code_that_needs_it() {
    let (_folder, data) = data_folder();
    let catalog = Catalog::new(data, None);
    let unadvised = Code::ALL.iter().filter(|code| catalog.advice(**code, "", &Config::default()).is_none());
    assert_eq!(unadvised.collect::<Vec<_>>(), [&Code::NoTool, &Code::StoppedMidCall]);
}

#[test]
fn a_notice_comes_once_with_its_advice_and_waits_for_an_answer_that_is_read() {
    let (_folder, data) = data_folder();
    let project = project(&data, "p", |_| ());
    let host = Host::new(data, None);
    let call = host.begin(Config::default(), Some(project), &Caller::default()).unwrap();
    call.database.post_notice("port-not-exposed:80", "Port 80 is listening.").unwrap();
    let reply = || Reply::from(Fault::failed("No."));
    let (to_nobody, _) = oneshot::channel();
    host.answer(&call, reply(), to_nobody);
    let read = || {
        let (to_caller, mut answer) = oneshot::channel();
        host.answer(&call, reply(), to_caller);
        answer.try_recv().unwrap().text()
    };
    assert!(
        read().ends_with("[Port 80 is listening. expose_port makes it reachable from the user's machine.]")
    );
    assert_eq!(read(), "No.");
}

#[test]
fn an_earlier_tool_is_never_shadowed_and_an_authored_one_stays_in_its_project() {
    let (_folder, data) = data_folder();
    let [mine, other] = ["mine", "other"].map(|name| project(&data, name, |_| ()).name);
    for name in ["bash", "own"] {
        let tool = Tool { name: name.to_owned(), description: "T.".to_owned(), ..Tool::default() };
        let manifest = Manifest::new(name, "", Capability::ordinary(), vec![tool]).unwrap();
        let plugin = sections::of_script(manifest, Language::Shell, "true");
        Registry::authored(&data, &mine).add(plugin, |_| Ok(())).unwrap();
    }
    let catalog = Catalog::new(data, None);
    let find = |tool, project| {
        catalog.find(tool, Some(project), &Config::default()).ok().map(|plugin| plugin.identity())
    };
    assert_eq!(find("bash", &mine).as_deref(), Some("shell"));
    assert_eq!(find("own", &mine).as_deref(), Some("authored:own"));
    assert_eq!(find("own", &other), None);
}
