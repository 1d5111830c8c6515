//! Answers the sandbox protocol. One thread does the waiting; file work goes to others.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dsh_protocol::mux::{self, Channel};
use dsh_protocol::sandbox::{Event, Greeting};
use dsh_protocol::{Fault, Request, STATE_DIR, message};
use dsh_sandbox::{answer, check_format, refuse};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

use crate::files::Files;
use crate::ports::Ports;
use crate::tasks::Tasks;
use crate::user::User;
use crate::{attach, files, furnish, native, proxy};

/// How often listeners and the process count are checked while anything runs.
const PATROL_INTERVAL: Duration = Duration::from_millis(250);

struct Daemon {
    tasks: Arc<Tasks>,
    files: Arc<Files>,
    ports: Ports,
}

/// `fate` says what became of the previous daemon, if the container has outlived one.
pub fn run(user: User, fate: Option<&str>) -> io::Result<()> {
    dsh_sandbox::raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_start(move || {
            if user.assume_on_this_thread().is_err() {
                // Going on would do the user's file operations as root.
                std::process::abort();
            }
        })
        // A thread that stays can still work when the container has no processes left to give.
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .max_blocking_threads(16)
        .build()?;
    runtime.block_on(async {
        let daemon = Daemon::open(user, fate).await;
        let listener = if native::LIMITS.is_some() { native::listener() } else { attach::listen() }?;
        loop {
            match listener.accept().await {
                Ok((attacher, _)) => drop(tokio::spawn(serve(daemon.clone(), attacher))),
                // Out of descriptors, most likely; that passes.
                Err(_) => tokio::time::sleep(PATROL_INTERVAL).await,
            }
        }
    })
}

async fn serve(daemon: Result<Arc<Daemon>, Fault>, mut attacher: tokio::net::UnixStream) -> io::Result<()> {
    let accept = |channel| drop(tokio::spawn(handle(daemon.clone(), channel)));
    // With no engine between, the socket itself is the stream.
    if native::LIMITS.is_some() {
        attacher.write_u8(0).await?;
        let (input, output) = attacher.into_split();
        return Err(mux::serve(input, output, accept).await);
    }
    let [input, output] = attach::receive(&attacher).await?;
    let input = pipe::Receiver::from_owned_fd(input)?;
    let output = pipe::Sender::from_owned_fd(output)?;
    tokio::select! {
        error = mux::serve(input, output, accept) => Err(error),
        _ = attacher.read_u8() => Ok(()),
    }
}

async fn handle(daemon: Result<Arc<Daemon>, Fault>, mut channel: Channel) -> io::Result<()> {
    let request = message::decode(&message::read_raw(&mut channel).await?).map_err(|_| {
        Fault::unsupported("The project's helper is from another dsh, and is replaced once no task runs.")
    });
    match daemon.and_then(|daemon| Ok((daemon, request?))) {
        Ok((daemon, request)) => daemon.dispatch(request, channel).await,
        Err(fault) => refuse(&mut channel, fault).await,
    }
}

impl Daemon {
    async fn open(user: User, fate: Option<&str>) -> Result<Arc<Self>, Fault> {
        let state = Path::new(STATE_DIR);
        check_format(state)?;
        User::reclaim_state();
        let name = user.settle_in();
        let daemon = Arc::new(Self {
            files: Files::open(state.join("journal"), user).await,
            tasks: Tasks::open(state, user, name, fate),
            ports: Ports::default(),
        });
        tokio::spawn(daemon.clone().patrol());
        Ok(daemon)
    }

    /// Looks for what no event reports. An idle sandbox costs no CPU.
    async fn patrol(self: Arc<Self>) {
        let mut scanned = Instant::now();
        let mut walk = None;
        loop {
            let busy = self.tasks.table.is_busy();
            tokio::select! {
                () = tokio::time::sleep(PATROL_INTERVAL), if busy => {}
                () = tokio::time::sleep(PATROL_INTERVAL), if self.tasks.reclaimer.due().is_some() => {}
                // The pause lets the reply to a task that just ended go first.
                () = self.tasks.table.changed() => tokio::time::sleep(Duration::from_millis(1)).await,
            }
            self.tasks.relieve_pressure().await;
            if busy && scanned.elapsed() >= PATROL_INTERVAL {
                crate::tasks::watch_memory();
            }
            if self.tasks.reclaimer.due().is_some_and(|due| due <= Instant::now())
                && walk.as_ref().is_none_or(JoinHandle::is_finished)
            {
                let tasks = self.tasks.clone();
                walk = Some(tokio::spawn(
                    async move { tasks.reclaimer.walk(false, tasks.table.is_busy()).await },
                ));
            }
            // A scan takes longer than most commands do, and with no task alive nothing new can be listening.
            let is_due = if self.tasks.table.is_busy() {
                scanned.elapsed() >= PATROL_INTERVAL
            } else {
                self.ports.any()
            };
            if is_due {
                self.ports.scan();
            }
            if is_due || !self.tasks.table.is_busy() {
                scanned = Instant::now();
            }
        }
    }

    async fn dispatch(&self, request: Request, channel: Channel) -> io::Result<()> {
        let Self { tasks, files, ports } = self;
        match request {
            Request::Hello(call) => {
                answer(channel, call, async |_| Ok(Greeting { busy: tasks.table.is_busy() })).await
            }
            Request::Furnish(call) => answer(channel, call, async |call| Ok(furnish::run(call))).await,
            Request::Watch(_) => self.watch(channel).await,
            Request::Listeners(call) => answer(channel, call, async |_| Ok(ports.scan())).await,
            Request::Connect(call) => ports.connect(call.port, channel).await,
            Request::Accept(_) => proxy::accept(channel).await,

            Request::Start(call) => answer(channel, call, |call| tasks.start(call)).await,
            Request::StartWith(call) => answer(channel, call, |call| tasks.start(call.start)).await,
            Request::Run(call) => tasks.run(call, channel).await,
            Request::Write(call) => answer(channel, call, |call| tasks.write(call)).await,
            Request::Pause(call) => tasks.pause(call, channel).await,
            Request::Activities(call) => answer(channel, call, |call| tasks.activities(call)).await,

            Request::Stat(call) => answer(channel, call, |call| files.reading(call, files::stat)).await,
            Request::ReadLink(call) => {
                answer(channel, call, |call| files.reading(call, files::read_link)).await
            }
            Request::Read(call) => answer(channel, call, |call| files.reading(call, files::read)).await,
            Request::SeekLine(call) => {
                answer(channel, call, |call| files::as_user(call, files::seek_line)).await
            }
            Request::List(call) => answer(channel, call, |call| files::as_user(call, files::list)).await,
            Request::Search(call) => answer(channel, call, files::search).await,
            Request::Commit(call) => answer(channel, call, |call| files.commit(call)).await,
            Request::Measure(call) => {
                answer(channel, call, |call| files::as_user(call, files::measure)).await
            }
            Request::Fingerprint(call) => answer(channel, call, files::fingerprint).await,
            Request::Reclaim(call) => {
                tasks.reclaimer.walk(call.is_final, tasks.table.is_busy()).await;
                answer(channel, call, async |_| Ok(())).await
            }
            Request::Follow(call) => files::follow(call, channel).await,
            Request::Pack(call) => files::pack(call, channel).await,
            Request::Unpack(call) => files::unpack(call, channel).await,

            request => tasks.table.serve(request, channel).await,
        }
    }

    async fn watch(&self, mut channel: Channel) -> io::Result<()> {
        let mut listeners = self.ports.subscribe();
        let mut endings = self.tasks.table.subscribe();
        listeners.mark_changed();
        message::write(&mut channel, &Ok::<(), Fault>(())).await?;
        loop {
            let event = tokio::select! {
                _ = listeners.changed() => Event::Listeners(listeners.borrow_and_update().clone()),
                _ = endings.changed() => Event::TasksEnded,
                () = message::closed(&mut channel) => return Ok(()),
            };
            message::write(&mut channel, &event).await?;
        }
    }
}
