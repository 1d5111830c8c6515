//! `dsh serve`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use dsh_base::Result;
use dsh_data::DataDir;
use dsh_dispatch::Host;
use dsh_mcp::{HttpServer, Replies};
use dsh_project::ProjectName;
use dsh_project::users::Users;

use crate::console;

#[derive(clap::Args)]
pub struct Serve {
    /// Make this the default project, and the only one in sight
    #[arg(short, long)]
    project: Option<ProjectName>,
    /// The form of tools' replies
    #[arg(long, value_enum, default_value_t)]
    replies: Replies,
    /// Serve users over HTTP, at a port on loopback or at HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address, conflicts_with = "user")]
    http: Option<SocketAddr>,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["http", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Serve {
    pub fn is_shared(&self) -> bool {
        self.http.is_some()
    }

    pub async fn run(self, data: DataDir) -> Result<()> {
        let host = Host::new(data.clone(), self.project);
        let Some(address) = self.http else {
            std::env::current_dir().iter().for_each(|folder| host.start_in(folder));
            return dsh_mcp::serve_stdio(host, self.replies).await;
        };
        let tls = self.tls_cert.zip(self.tls_key);
        let is_exposed = tls.is_none() && !address.ip().is_loopback();
        let server = HttpServer::bind(host, self.replies, address, tls).await?;
        console::tell(format_args!("Serving MCP at {}/mcp", server.url()));
        if is_exposed {
            console::warn(
                "tokens cross the network in the clear. Pass --tls-cert and --tls-key, or put a TLS proxy in front.",
            );
        }
        if Users::read(&data)?.users.is_empty() {
            console::tell("There are no users yet. Add one with `dsh user add NAME`.");
        }
        data.persistence_warning().into_iter().for_each(console::warn);
        server.run().await
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback =
        text.trim_start_matches(':').parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback
        .or_else(named)
        .ok_or_else(|| "give a port such as 8080, or an address such as 0.0.0.0:8080".to_owned())
}
