//! The container in which tools are compiled. A compiler reads the machine that it runs on, so it
//! gets one with no network, no mounts and nothing of any project's.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::CreateContainerOptionsBuilder;
use bytesize::ByteSize;
use dsh_backend::Progress;
use dsh_backend::compiler::{Compiler, Job, Sources};
use dsh_base::{Fault, Result, ids, text};
use dsh_data::DataDir;
use dsh_settings::Resources;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;

use crate::engine::{Answer, CONFLICT, Engine};
use crate::exec::Exec;
use crate::images::{Recipe, archive};
use crate::spec;

const RESOURCES: Resources = Resources { memory: ByteSize::gib(3), cpus: 4.0, processes: Some(512) };
const SCRATCH_OPTIONS: &str = "rw,exec,size=2g,mode=1777";

/// Stays warm until it has gone unused for half an hour; then the engine removes it.
const IDLE_LOOP: &str = r#"while sleep 60 && [ -n "$(find /tmp -maxdepth 1 -mmin -30)" ]; do :; done"#;

/// Runs a build, then clears away whatever that build's user left, also after a kill.
const BUILD: &str = r#"timeout -s KILL "$1" dsh-build "$2"; status=$?
kill -KILL -1 2>/dev/null; find /tmp -mindepth 1 -user "$(id -u)" -delete 2>/dev/null; exit $status"#;

const GRACE: Duration = Duration::from_secs(10);
const EXIT_KILLED: i64 = 137;
const MAX_OUTPUT_BYTES: usize = 128 << 20;
const MAX_MESSAGE_BYTES: usize = 4000;

pub struct BuilderContainer;

#[async_trait]
impl Compiler for BuilderContainer {
    async fn compile(&self, data: &DataDir, job: Job<'_>, progress: Progress<'_>) -> Result<Vec<u8>> {
        let (mode, input) = match job.sources {
            Sources::Text(source) => (job.language.to_owned(), source.into()),
            Sources::Files(files) => (
                format!("{}-folder", job.language),
                archive(files.iter().map(|(name, bytes)| (name.as_path(), bytes.as_slice())))?,
            ),
            Sources::Runner => (format!("{}-runner", job.language), Vec::new()),
        };
        Builder::connect(data).await?.build(&mode, &input, job.time_limit, progress).await
    }

    fn version(&self) -> String {
        Recipe::Builder.tag()
    }
}

struct Builder {
    engine: Engine,
    data: DataDir,
    image: String,
    name: String,
}

impl Builder {
    async fn connect(data: &DataDir) -> Result<Self> {
        let engine = Engine::connect().await.map_err(|fault| Fault {
            message: format!(
                "Rust and Python tools are compiled in Docker. \
                {fault} JavaScript and shell tools need no compiler."
            ),
            ..fault
        })?;
        let image = Recipe::Builder.tag();
        let name = format!("{}.{}", image.replace(':', "-"), data.id());
        Ok(Self { engine, data: data.clone(), image, name })
    }

    /// Gives `input` to `dsh-build MODE` and returns the component.
    async fn build(
        &self,
        mode: &str,
        input: &[u8],
        limit: Duration,
        progress: Progress<'_>,
    ) -> Result<Vec<u8>> {
        // A user for each build keeps builds that overlap out of each other's files.
        let user =
            format!("{}", 20_000 + u32::from_str_radix(&ids::new_id()?, 16).unwrap_or_default() % 40_000);
        let user = format!("{user}:{user}");
        let seconds = limit.as_secs().to_string();
        let command = ["sh", "-c", BUILD, "sh", &seconds, mode];
        let exec = match self.engine.exec(&self.name, Some(&user), &command).await {
            Ok(exec) => exec,
            Err(_) => {
                self.start(progress).await?;
                self.engine.exec(&self.name, Some(&user), &command).await?
            }
        };
        let id = exec.id.clone();
        let stopped = || {
            Fault::limit(format!(
                "The build was stopped at its limit of {seconds} s or {} of memory.",
                RESOURCES.memory
            ))
        };
        // A build script could stop the `timeout` that watches it.
        let (component, message) =
            tokio::time::timeout(limit + GRACE, converse(exec, input)).await.map_err(|_| stopped())??;
        match self.engine.exit_code(&id).await? {
            0 => Ok(component),
            EXIT_KILLED => Err(stopped()),
            _ => Err(Fault::invalid(text::abridge(
                String::from_utf8_lossy(&message).trim(),
                MAX_MESSAGE_BYTES,
            ))),
        }
    }

    async fn start(&self, progress: Progress<'_>) -> Result<()> {
        let api = &self.engine.api;
        self.engine.ensure_built(&self.data, Recipe::Builder, progress).await?;
        let host_config = HostConfig {
            network_mode: Some("none".to_owned()),
            readonly_rootfs: Some(true),
            tmpfs: Some(HashMap::from([("/tmp".to_owned(), SCRATCH_OPTIONS.to_owned())])),
            cap_drop: Some(vec!["ALL".to_owned()]),
            security_opt: Some(vec!["no-new-privileges".to_owned()]),
            auto_remove: Some(true),
            ..spec::limited(RESOURCES, self.engine.info().await?)
        };
        let body = ContainerCreateBody {
            image: Some(self.image.clone()),
            entrypoint: Some(["sh", "-c", IDLE_LOOP].map(str::to_owned).into()),
            stop_signal: Some("SIGKILL".to_owned()),
            labels: Some(HashMap::from([(spec::DATA_LABEL.to_owned(), self.data.top_id().to_owned())])),
            host_config: Some(host_config),
            ..ContainerCreateBody::default()
        };
        let options = CreateContainerOptionsBuilder::new().name(&self.name).build();
        if api
            .create_container(Some(options), body)
            .await
            .unless(&[CONFLICT])
            .doing("create the builder")?
            .is_none()
        {
            // Another build is making it, and the name is taken a moment before it can be used.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        api.start_container(&self.name, None).await.doing("start the builder")
    }
}

/// Sends the input, and returns standard output and standard error.
async fn converse(Exec { mut input, mut output, .. }: Exec, bytes: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
    let send = async {
        // A build that stops reading has failed, and says why.
        let _ = input.write_all(bytes).await;
        input.shutdown().await.or(Ok(()))
    };
    let receive = async {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        while let Some(part) = output.next().await {
            match part.doing("run the build")? {
                LogOutput::StdErr { message } => stderr.extend_from_slice(&message),
                other => stdout.extend_from_slice(other.as_ref()),
            }
            if stdout.len() + stderr.len() > MAX_OUTPUT_BYTES {
                return Err(Fault::limit("The build's result is larger than 128 MiB."));
            }
        }
        Ok((stdout, stderr))
    };
    tokio::try_join!(send, receive).map(|((), streams)| streams)
}
