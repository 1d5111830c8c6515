//! Taking in what the host knows. Whatever cannot be written is passed over, since commands can still run.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use dsh_protocol::sandbox::Furnish;
use dsh_protocol::{CERTIFICATE_VARIABLES, STATE_DIR};

use crate::lock;

/// Debian's and Alpine's, Red Hat's, and SUSE's.
const BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

/// What is here survives `update-ca-certificates`.
const LOCAL_CERTIFICATES: &str = "/usr/local/share/ca-certificates";

const HOSTS: &str = "/etc/hosts";
const GIT_SETTINGS: &str = "GIT_CONFIG_SYSTEM";

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

static VARIABLES: Mutex<Vec<(&str, PathBuf)>> = Mutex::new(Vec::new());
static HOST_NAMES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Returns when PID 1 started.
pub fn run(Furnish { certificates, git_identity, host_names }: Furnish) -> u64 {
    let bundle = trust(&certificates);
    // An image that names a file of its own keeps what is in that.
    let file_for = |name: &str| match std::env::var_os(name).map(PathBuf::from) {
        Some(own) if Some(&own) != bundle.as_ref() => {
            let present = fs::read_to_string(own).unwrap_or_default();
            publish(&format!("{name}.crt"), &format!("{present}\n{certificates}"))
        }
        _ => bundle.clone(),
    };
    let mut variables: Vec<_> =
        CERTIFICATE_VARIABLES.into_iter().filter_map(|name| Some((name, file_for(name)?))).collect();
    if std::env::var_os(GIT_SETTINGS).is_none()
        && let Some(file) = publish_git_settings(&git_identity, bundle.as_deref())
    {
        // This one would win over a repository's own setting.
        variables.retain(|(name, _)| *name != "GIT_SSL_CAINFO" || std::env::var_os(name).is_some());
        variables.push((GIT_SETTINGS, file));
    }
    *lock(&VARIABLES) = variables;

    host_names.iter().for_each(|name| add_to_hosts(name, Ipv4Addr::LOCALHOST));
    *lock(&HOST_NAMES) = host_names;

    let status = fs::read_to_string("/proc/1/stat").unwrap_or_default();
    status.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(19)?.parse().ok()).unwrap_or(0)
}

pub fn add_to_hosts(name: &str, address: Ipv4Addr) {
    if !fs::read_to_string(HOSTS).unwrap_or_default().split_whitespace().any(|word| word == name) {
        let _ = append(Path::new(HOSTS), &format!("{address}\t{name}\n"));
    }
}

/// For commands.
pub fn variables() -> Vec<(&'static str, PathBuf)> {
    lock(&VARIABLES).clone()
}

pub fn host_names() -> Vec<String> {
    lock(&HOST_NAMES).clone()
}

/// Returns the file that has them all: the system's own if it can be written, so that `sudo` and `apt` trust them too.
fn trust(certificates: &str) -> Option<PathBuf> {
    let bundle = Path::new(BUNDLES.into_iter().find(|path| Path::new(path).is_file()).unwrap_or(BUNDLES[0]));
    let present = String::from_utf8_lossy(&fs::read(bundle).unwrap_or_default()).into_owned();
    let missing = missing_from(&present, certificates);
    if missing.is_empty() {
        return (!present.is_empty()).then(|| bundle.to_owned());
    }
    for path in [Path::new(LOCAL_CERTIFICATES).join("dsh-host.crt"), bundle.to_owned()] {
        if fs::create_dir_all(path.with_file_name("")).and_then(|()| append(&path, &missing)).is_err() {
            return publish("ca-certificates.crt", &format!("{present}\n{missing}"));
        }
    }
    Some(bundle.to_owned())
}

fn missing_from(present: &str, wanted: &str) -> String {
    fn bodies(pem: &str) -> impl Iterator<Item = &str> {
        pem.split(BEGIN).skip(1).filter_map(|rest| rest.split(END).next())
    }
    let plain = |body: &str| body.split_ascii_whitespace().collect::<String>();
    let known: HashSet<String> = bodies(present).map(plain).collect();
    bodies(wanted)
        .filter(|body| !known.contains(&plain(body)))
        .map(|body| format!("{BEGIN}{body}{END}\n"))
        .collect()
}

/// As the weakest of git's settings, so that any of the image's, the agent's or the repository's count instead.
fn publish_git_settings(identity: &[(String, String)], bundle: Option<&Path>) -> Option<PathBuf> {
    let line = |(key, value): &(String, String)| {
        let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        Some(format!("\t{} = \"{quoted}\"\n", key.strip_prefix("user.")?))
    };
    let lines: String = identity.iter().filter_map(line).collect();
    let trust =
        bundle.map(|bundle| format!("[http]\n\tsslCAInfo = {}\n", bundle.display())).unwrap_or_default();
    // Work that git leaves behind after a commit would cast doubt on the next call's changes.
    let upkeep = "[maintenance]\n\tautoDetach = false\n[gc]\n\tautoDetach = false\n";
    publish("gitconfig", &format!("[user]\n{lines}{trust}{upkeep}[include]\n\tpath = /etc/gitconfig\n"))
}

fn publish(name: &str, text: &str) -> Option<PathBuf> {
    let path = Path::new(STATE_DIR).join(name);
    let staged = path.with_extension("new");
    fs::write(&staged, text)
        .and_then(|()| fs::set_permissions(&staged, fs::Permissions::from_mode(0o644)))
        .ok()?;
    fs::rename(staged, &path).ok().map(|()| path)
}

fn append(path: &Path, text: &str) -> std::io::Result<()> {
    write!(fs::File::options().create(true).append(true).open(path)?, "\n{text}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_known_however_its_lines_are_broken() {
        let pem = |body: &str| format!("{BEGIN}\n{body}\n{END}\n");
        assert_eq!(
            missing_from(&format!("# A\r\n{}", pem("AA\r\nBB")), &(pem("AABB") + &pem("CC"))),
            pem("CC")
        );
    }
}
