//! Tasks whose caller stays connected: `dsh exec` and `dsh shell`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use dsh_protocol::mux::Channel;
use dsh_protocol::process::Channel::Stdout;
use dsh_protocol::process::{Chunk, Input, Output, Run, Status};
use dsh_protocol::{Fault, message};
use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Tasks;
use super::shell::{Control, Mode};
use crate::lock;

/// Chunks on their way to the caller.
const BACKLOG: usize = 16;

/// Behind input that the task does not read, a caller's leaving shows only when a write to it fails.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

impl Tasks {
    pub async fn run(self: &Arc<Self>, run: Run, channel: Channel) -> io::Result<()> {
        let (mut from, mut to) = channel.into_inner();
        let mode = run.start.terminal.map_or(Mode::PipesWithInput, Mode::Console);
        let (follower, mut chunks) = mpsc::channel(BACKLOG);
        let task = match self.launch(run.start, mode, Some(follower)).await {
            Ok(task) => task,
            Err(fault) => return message::write(&mut to, &Err::<(), _>(fault)).await,
        };
        let relay_output = async {
            message::write(&mut to, &Ok::<(), Fault>(())).await?;
            let nothing = || Some(Chunk { channel: Stdout, offset: 0, data: Vec::new() });
            while let Some(chunk) = timeout(PROBE_INTERVAL, chunks.recv()).await.unwrap_or_else(|_| nothing())
            {
                message::write(&mut to, &Output::Data(chunk)).await?;
            }
            message::write(&mut to, &Output::Ended(task.progress().into())).await
        };
        let relayed = tokio::select! {
            relayed = relay_output => relayed,
            relayed = relay_input(&mut from, task.control()) => relayed,
        };
        if task.info().status == Status::Running {
            task.condemn(Status::Cancelled, Some("Its caller disconnected.".to_owned()));
        }
        relayed
    }
}

/// Ends only when the caller leaves. Input that the task will not take is dropped, as in a pipeline.
async fn relay_input(from: &mut (impl AsyncRead + Unpin), control: Option<Control>) -> io::Result<()> {
    let terminal = control.as_ref().and_then(|control| control.terminal.clone());
    let mut pipe = control.and_then(|control| lock(&control.input).take());
    loop {
        match message::read(from).await? {
            Input::Data(data) => {
                if let Some(stream) = terminal.as_deref().or(pipe.as_ref()) {
                    let _ = stream.write_all(&data).await;
                }
            }
            Input::End => pipe = None,
            Input::Resize(size) => terminal.iter().for_each(|terminal| drop(terminal.resize(size))),
        }
    }
}
