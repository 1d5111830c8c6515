//! Keeping an open network from private addresses. The rules are set in the container's own network namespace, from
//! a second container that lasts only as long as that takes, so that the first never has the privilege to change them.

use std::net::IpAddr;
use std::path::Path;

use bollard::query_parameters::{
    CreateContainerOptionsBuilder, CreateImageOptionsBuilder, LogsOptionsBuilder,
};
use dsh_backend::{SandboxRecord, network_warning};
use dsh_base::files::About;
use dsh_base::{Fault, Result, bundled, text};
use dsh_protocol::message;
use dsh_protocol::sandbox::Fence;
use futures_util::TryStreamExt;

use crate::engine::Answer;
use crate::images::archive;
use crate::quirks;
use crate::sandbox::Container;

const REPOSITORY: &str = "dsh-fence";
const HELPER: &str = "dsh-helper";
const DOING: &str = "set the network's rules";

/// Where slirp4netns and pasta answer.
const ROOTLESS_RESOLVERS: [[u8; 4]; 2] = [[10, 0, 2, 3], [169, 254, 1, 1]];

impl Container {
    pub(crate) async fn put_up_fence(&self) -> Result<()> {
        if SandboxRecord::of(&self.project)?
            .and_then(|record| record.isolation)
            .is_some_and(|isolation| isolation.closed)
        {
            return Ok(());
        }
        let fence = Fence {
            ranges: self.project.settings.security.address_rules(),
            resolvers: self.resolvers().await?,
        };
        let request = message::encode(&fence).about("The network's rules")?;
        self.remove_fencer().await?;
        let fenced = self.run_fencer(&request).await;
        self.remove_fencer().await?;
        let Err(fault) = fenced else { return Ok(()) };
        if let Some(warning) = network_warning(&self.project) {
            return self
                .project
                .open_database()?
                .post_notice("fence", &format!("{warning} It has not: {fault}"));
        }
        if self.project.settings.security.admits_all() {
            return Ok(());
        }
        Err(Fault::unsupported(format!(
            "dsh cannot keep this sandbox from private addresses, so nothing ran: {fault} Ask the user to set \
             security.network = [\"*\"], or else security.private_addresses = [\"0.0.0.0/0\", \"::/0\"]."
        )))
    }

    pub(crate) async fn remove_fencer(&self) -> Result<()> {
        self.remove_container(&self.fencer_name()).await
    }

    fn fencer_name(&self) -> String {
        format!("{}.fence", self.spec.name)
    }

    /// It has a helper of its own, since root in the sandbox can replace that one's. Copying the helper into each
    /// container would take as long as running it.
    async fn fencer_image(&self) -> Result<String> {
        let helper = &bundled::get().helper;
        let image = format!("{REPOSITORY}:{}", &helper.digest[..12]);
        if !self.engine.has_image(&image).await? {
            let options = CreateImageOptionsBuilder::new().from_src("-").repo(&image).build();
            let root = bollard::body_full(archive([(Path::new(HELPER), helper.bytes)])?.into());
            self.engine
                .api
                .create_image(Some(options), Some(root), None)
                .try_collect::<Vec<_>>()
                .await
                .doing(DOING)?;
        }
        Ok(image)
    }

    async fn run_fencer(&self, rules: &[u8]) -> Result<()> {
        let api = &self.engine.api;
        let name = &self.fencer_name();
        let command = [format!("/{HELPER}"), "fence".to_owned(), hex::encode(rules)];
        let body = self.spec.fencer(&self.fencer_image().await?, command, self.engine.info().await?);
        let options = CreateContainerOptionsBuilder::new().name(name).build();
        api.create_container(Some(options), body).await.doing(DOING)?;
        api.start_container(name, None).await.doing(DOING)?;
        if api.wait_container(name, None).try_next().await.is_ok() {
            return Ok(());
        }
        let log = api.logs(name, Some(LogsOptionsBuilder::new().stderr(true).build()));
        let complaint: String = log.map_ok(|part| part.to_string()).try_collect().await.doing(DOING)?;
        Err(Fault::failed(format!("{}.", text::glimpse(complaint.trim()))))
    }

    /// Nothing if the engine is elsewhere, and asks on the container's behalf.
    async fn resolvers(&self) -> Result<Option<Vec<IpAddr>>> {
        if self.engine.is_podman {
            let networks =
                self.container().await?.and_then(|it| it.network_settings?.networks).unwrap_or_default();
            let gateways = networks.into_values().filter_map(|network| network.gateway?.parse().ok());
            return Ok(Some(
                gateways
                    .chain(ROOTLESS_RESOLVERS.map(IpAddr::from))
                    .chain(dsh_machine::resolvers())
                    .collect(),
            ));
        }
        let info = self.engine.info().await?;
        let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
        let is_here = host_name.is_some_and(|name| info.name.as_deref() == Some(name.trim()));
        Ok((is_here && !quirks::is_rootless(info)).then(dsh_machine::resolvers))
    }
}
