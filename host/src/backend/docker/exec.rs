use std::pin::Pin;

use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, StartExecOptions, StartExecResults};
use futures_util::Stream;
use tokio::io::AsyncWrite;

use super::engine::{Answer, Engine};
use crate::{Fault, Result};

const OUTPUT_BUFFER: usize = 64 << 10;

/// A process in a container, with its standard streams.
pub struct Exec {
    pub id: String,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Pin<Box<dyn Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send>>,
}

impl Engine {
    pub(super) async fn exec(&self, container: &str, user: Option<&str>, command: &[&str]) -> Result<Exec> {
        let attached = Some(true);
        let options = CreateExecOptions {
            cmd: Some(command.to_vec()),
            user,
            attach_stdin: attached,
            attach_stdout: attached,
            attach_stderr: attached,
            ..CreateExecOptions::default()
        };
        let id = self.api.create_exec(container, options).await.doing("enter the container")?.id;
        let options =
            StartExecOptions { output_capacity: Some(OUTPUT_BUFFER), ..StartExecOptions::default() };
        match self.api.start_exec(&id, Some(options)).await.doing("enter the container")? {
            StartExecResults::Attached { input, output } => Ok(Exec { id, input, output }),
            StartExecResults::Detached => Err(Fault::failed("Docker did not attach to the container.")),
        }
    }
}
