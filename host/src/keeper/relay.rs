//! Passing a request to the helper, with the workspace saved before whatever may change it and before
//! the answer that tells of it.

use std::io;

use dsh_protocol::mux::Channel;
use dsh_protocol::process::{Progress, Run};
use dsh_protocol::{Request, message};
use serde::de::IgnoredAny;
use tokio::io::AsyncWriteExt;

use super::client::Stream;
use super::link::{self, Helper};
use super::process::Process;
use crate::database::{Author, Cause};
use crate::{Fault, Result};

const BUFFER: usize = 64 << 10;

type Forwarded = io::Result<(Vec<u8>, Channel)>;

impl Process {
    pub(super) async fn relay(
        &self,
        helper: &Helper,
        request: &[u8],
        author: Author,
        mut stream: Stream,
    ) -> io::Result<()> {
        stream.write_u8(0).await?;
        let witness = &self.witness;
        // A change goes ahead once it is sent, so these do not end when their caller leaves.
        let decoded = message::decode::<Request>(request);
        let goes_on = decoded.as_ref().map_or(true, Request::is_streaming);
        let (forwarded, streaming) = match decoded {
            Ok(Request::Commit(commit)) => {
                let paths: Vec<String> = commit.changes.into_iter().map(|change| change.path).collect();
                let tool = author.root.as_ref().map_or("", |(_, tool)| tool).to_owned();
                (
                    witness.commit(helper, Cause::of(author, &tool), &paths, helper.forward(request)).await,
                    None,
                )
            }
            Ok(Request::Start(start)) => {
                let cause = Cause::of_task(author, &start.id, &start.launch.mask().apply(&start.script));
                let forwarded = self.begin(helper, request, cause, start.background).await;
                if let Ok((answer, _)) = &forwarded
                    && let Ok(Ok(Some(Progress { task, .. }))) = message::decode::<Result<_>>(answer)
                {
                    witness.saw(helper, &task).await;
                }
                (forwarded, None)
            }
            Ok(Request::Run(Run { start })) => {
                let cause = Cause::of_task(author, &start.id, &start.launch.mask().apply(&start.script));
                (self.begin(helper, request, cause.clone(), false).await, Some(cause))
            }
            Ok(Request::Unpack(unpack)) => {
                let cause = Cause::of(author, &format!("copy to {}", unpack.path));
                (self.begin(helper, request, cause.clone(), false).await, Some(cause))
            }
            other => {
                let forwarded = tokio::select! {
                    forwarded = helper.forward(request) => forwarded,
                    () = message::closed(&mut stream) => return Ok(()),
                };
                if let (Ok(Request::Wait(_) | Request::Kill(_)), Ok((answer, _))) = (other, &forwarded)
                    && let Ok(Ok(Progress { task, .. })) = message::decode::<Result<Progress>>(answer)
                {
                    witness.saw(helper, &task).await;
                }
                (forwarded, None)
            }
        };
        let joined = self.join(forwarded, stream, goes_on).await;
        if let Some(cause) = streaming {
            witness.end_stream(helper, &cause).await;
        }
        joined
    }

    async fn begin(&self, helper: &Helper, request: &[u8], cause: Cause, background: bool) -> Forwarded {
        self.witness.expect(helper, cause.clone(), background).await;
        let forwarded = helper.forward(request).await;
        let refused = forwarded
            .as_ref()
            .is_ok_and(|(answer, _)| matches!(message::decode::<Result<IgnoredAny>>(answer), Ok(Err(_))));
        self.witness.began(&cause, !refused).await;
        forwarded
    }

    /// Passes on the answer, and then whatever else either side has to say.
    async fn join(&self, forwarded: Forwarded, mut stream: Stream, goes_on: bool) -> io::Result<()> {
        let Ok((answer, mut channel)) = forwarded else {
            let fault = match self.link.helper(false).await {
                Ok(_) => Fault::interrupted(
                    "The sandbox's helper was killed or went wrong during this call, which may or may not have taken effect. It is back now.",
                ),
                Err(_) => link::stopped(),
            };
            return message::write(&mut stream, &Err::<(), _>(fault)).await;
        };
        stream.write_all(&answer).await?;
        if !goes_on {
            return Ok(());
        }
        tokio::io::copy_bidirectional_with_sizes(&mut stream, &mut channel, BUFFER, BUFFER).await.map(drop)
    }
}
