use std::collections::BTreeSet;
use std::net::SocketAddr;

use dsh_plugin::{Capability, Code as PluginCode, Manifest, Origin};

use super::*;
use crate::unit::{data_folder, project};

fn parse<T: serde::de::DeserializeOwned>(source: &str) -> T {
    toml::from_str(source).unwrap()
}

fn set(names: &str) -> BTreeSet<Capability> {
    names.split_whitespace().map(|name| name.parse().unwrap()).collect()
}

fn plugin(origin: Origin, declared: &str, granted: &str) -> Plugin {
    let tool = Tool { name: "t".to_owned(), description: "T.".to_owned(), ..Tool::default() };
    let manifest = Manifest::new("p", "", set(declared), vec![tool]).unwrap();
    let mut plugin = Plugin::new(manifest, PluginCode::Component { digest: String::new() });
    plugin.origin = origin;
    plugin.grants = set(granted);
    plugin
}

#[track_caller]
fn assert_refused(result: Result<()>, words: &str) {
    let message = result.unwrap_err().message;
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_plugin_has_what_it_declares_and_is_granted() {
    let grants = Grants::of(&plugin(Origin::Installed, "files process", "files ports"), &Config::default());
    assert_eq!(grants.held().collect::<BTreeSet<_>>(), set("files"));
    assert_eq!(grants.check(&Capability::Files), Ok(()));
    assert_refused(grants.check(&Capability::Process), "has not granted it");
    assert_refused(grants.check(&Capability::Ports), "does not declare it");
}

#[test]
fn a_grant_may_be_narrower_than_what_is_declared_and_the_reverse() {
    for (declared, granted) in
        [("files http:a", "files:read http:a:80"), ("files:read http:a:80", "files http:a")]
    {
        let grants = Grants::of(&plugin(Origin::Installed, declared, granted), &Config::default());
        assert_eq!(grants.held().collect::<BTreeSet<_>>(), set("files:read http:a:80"));
        assert_refused(grants.check(&Capability::Files), "it has only `files:read`");
        for other in set("http:a:8 http:a:800 http:ab:80 http:a ports:read") {
            assert_refused(grants.check(&other), "may not use");
        }
    }
}

#[test]
fn authority_only_narrows_on_the_way_down() {
    let holding = |names| Grants::of(&plugin(Origin::Installed, names, names), &Config::default());
    let first = holding("calls files:read ports");
    let second = holding("calls files process ports").called_by(Some(first.into()));
    let third = holding("files process store").called_by(Some(second.into()));
    assert_eq!(third.check(&Capability::Files.read_only()), Ok(()));
    for lost in set("files process store") {
        assert_refused(third.check(&lost), "it was called by `p`, which may not");
    }
    assert_refused(third.check(&Capability::Ports), "does not declare it");
}

#[test]
fn a_plugin_s_request_obeys_the_network_and_reaches_a_private_address_only_by_its_own_name() {
    let open = Security::default();
    assert_eq!(check_plugin_host(&open, "a.example", 443), Ok(()));
    let closed = parse("network = ['a.example']");
    assert_eq!(check_plugin_host(&closed, "a.example", 443), Ok(()));
    assert_refused(check_plugin_host(&closed, "b.example", 443), "The network refused");
    let here = SocketAddr::from(([127, 0, 0, 1], 80));
    assert_eq!(check_plugin_address(&open, "127.0.0.1", here), Ok(()));
    assert_eq!(check_plugin_address(&open, "localhost", here), Ok(()));
    assert_refused(check_plugin_address(&open, "a.example", here), "private address");
}

#[test]
fn only_what_stays_within_a_project_is_ordinary() {
    assert_eq!(Capability::ordinary(), set("process files ports trace store environment calls"));
    assert!(
        !set("projects plugins checkpoints checkpoints:read hooks http:a env:A")
            .iter()
            .any(Capability::is_ordinary)
    );
}

#[test]
fn an_authored_tool_has_no_privilege_and_stands_in_for_nothing_that_is_turned_off() {
    let _data = data_folder();
    let tool = plugin(Origin::Authored, "process files plugins", "process files plugins");
    let held = |config| Grants::of(&tool, &parse(config)).held().collect::<BTreeSet<_>>();
    assert_eq!(held(""), set("process files"));
    assert_eq!(held("tools.disabled = ['bash']"), set("files"));
    assert_eq!(held("tools.disabled = ['read_file', 'fork_project']"), set("process files"));
}

#[test]
fn a_tool_is_offered_only_if_what_it_does_is_allowed() {
    let plugin = plugin(Origin::Installed, "", "");
    let plain = &plugin.manifest.tools[0];
    let author = &Tool { authors_tools: true, ..plain.clone() };
    let creator = &Tool { creates_project: true, ..plain.clone() };
    let only = &"only".parse().unwrap();
    let check = |tool, config, pinned| check_tool(&plugin, tool, &parse(config), pinned);
    assert_eq!(check(plain, "tools.authoring = false", Some(only)), Ok(()));
    assert_eq!(check(author, "", Some(only)).and(check(creator, "", None)), Ok(()));
    assert_refused(check(plain, "tools.disabled = ['t']", None), "turned it off");
    assert_refused(check(plain, "tools.disabled = ['p']", None), "turned it off");
    assert_refused(check(author, "tools.authoring = false", None), "authoring off");
    assert_refused(check(creator, "", Some(only)), "held to one project");
}

#[test]
fn a_server_that_is_held_to_a_project_admits_to_no_other() {
    let [only, other] = ["only", "other"].map(|name| name.parse().unwrap());
    assert_eq!(check_in_sight(&only, Some(&only)).and(check_in_sight(&other, None)), Ok(()));
    assert_refused(check_in_sight(&other, Some(&only)), "There is no project `other`");
    assert_eq!(check_not_pinned(None), Ok(()));
    assert_refused(check_not_pinned(Some(&only)), "held to the project `only`");
}

#[test]
fn the_network_is_held_to_its_lists() {
    let security: Security = parse("network = ['a.example:443']\nprivate_addresses = ['10.0.0.1']");
    assert_eq!(check_host(&security, "a.example", 443), Ok(()));
    assert_refused(check_host(&security, "a.example", 80), "security.network");
    let check = |address: &str| check_address(&security, "a.example", address.parse().unwrap());
    assert_eq!(check("10.0.0.1:443"), Ok(()));
    assert_refused(check("10.0.0.2:443"), "\"10.0.0.2\" to security.private_addresses");
}

#[test]
fn ports_are_held_to_the_backend_and_the_operator_s_range() {
    let (_folder, data) = data_folder();
    assert_refused(check_has_ports(&project(&data, "p", |_| ())), "has no ports");
    let config: Config = parse("ports.allowed = ['8000-8009']");
    assert_eq!(check_host_port(&config, false, 8009), Ok(()));
    assert_refused(check_host_port(&config, false, 8010), "(8000-8009)");
    assert_refused(check_host_port(&config, true, 8009), "reached at a URL");
}

#[test]
fn only_tidying_is_free_of_the_storage_quota() {
    for (script, expected) in
        [("cd x && rm -r y 2>&1", false), ("ls > list", true), ("sudo cp a b", true), ("rm x; fi", true)]
    {
        assert_eq!(needs_storage(script), expected, "{script}");
    }
}
