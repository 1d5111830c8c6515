//! What `dsh doctor` asks of the engine.

use dsh_backend::{Findings, Level};

use crate::network::NETWORK;
use crate::{Engine, Recipe, quirks};

/// Nothing unless the engine is in use, and answers.
pub async fn examine(findings: &mut Findings, is_needed: bool) -> Option<()> {
    if !is_needed {
        let why = if dsh_machine::has_engine() {
            "no project uses Docker"
        } else {
            "there is no Docker, and no project needs it"
        };
        findings.add("engine", Level::Ok, why);
        return None;
    }
    let engine = findings.need("engine", Engine::connect().await)?;
    let kind = if engine.is_podman { "Podman" } else { "Docker" };
    findings.add("engine", Level::Ok, format_args!("{kind} {} at {}", engine.version, engine.address));
    let info = findings.need("engine", engine.info().await)?;
    if quirks::remaps_users(info) {
        let cost = "The engine remaps users. Sandboxes are exempt, so that you own their files, and `sudo` does not work in them.";
        findings.add("user", Level::Warning, cost);
    }
    let limits = [("memory", info.memory_limit), ("CPU", info.cpu_cfs_quota), ("processes", info.pids_limit)];
    let lacking: Vec<_> =
        limits.into_iter().filter_map(|(what, has)| (has == Some(false)).then_some(what)).collect();
    if !lacking.is_empty() {
        let fix =
            "A rootless engine needs cgroup v2, and `Delegate=cpu memory pids` for systemd's user@.service.";
        findings.add(
            "limits",
            Level::Warning,
            format_args!("The engine cannot limit {}. {fix}", lacking.join(" or ")),
        );
    }
    if findings.need("network", engine.ensure_network().await).is_some() {
        findings.add("network", Level::Ok, format_args!("{NETWORK} is ready"));
    }
    findings.judge(
        "helper",
        engine.check_platform().await.map(|platform| format!("built for the engine's platform, {platform}")),
    );
    if findings.need("engine", engine.gives_root().await)? {
        let fix = "Run dsh as an ordinary user in the `docker` group, or use rootless Docker.";
        findings.add(
            "user",
            Level::Warning,
            format_args!(
                "dsh runs as root, so commands are root in their containers, to own the workspace. {fix}"
            ),
        );
    }
    for (recipe, level, advice) in [
        (Recipe::Default, Level::Warning, "so the first command will wait for it. Run `dsh build`."),
        (Recipe::Builder, Level::Ok, "and will be when a Rust or Python tool needs it"),
    ] {
        match findings.need("images", engine.has_image(&recipe.tag()).await)? {
            true => findings.add("images", Level::Ok, recipe.tag()),
            false => findings.add("images", level, format_args!("{} is not built, {advice}", recipe.tag())),
        }
    }
    Some(())
}
