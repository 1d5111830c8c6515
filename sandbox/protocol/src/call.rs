use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Fault, files, process, sandbox};

/// What comes back for a call.
pub type Answer<C> = Result<<C as Call>::Reply, Fault>;

/// A request and the type of its reply.
pub trait Call: Into<Self::Request> + Send {
    /// The enum of all calls to the same receiver.
    type Request;
    type Reply: Serialize + DeserializeOwned + Send + Sync + 'static;
}

/// Defines an enum of requests, and the reply to each.
#[macro_export]
macro_rules! calls {
    (
        $(#[$about:meta])* pub enum $all:ident;
        repeatable { $($module:ident::$name:ident -> $reply:ty,)+ }
        once { $($once_module:ident::$once_name:ident -> $once_reply:ty,)+ }
    ) => {
        $(#[$about])*
        #[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
        pub enum $all {
            $($name($module::$name),)+
            $($once_name($once_module::$once_name),)+
        }

        impl $all {
            /// Whether sending it twice does no more than sending it once.
            pub fn is_repeatable(&self) -> bool {
                matches!(self, $(Self::$name(_))|+)
            }
        }

        $crate::calls!(@replies $all, $($module::$name -> $reply,)+ $($once_module::$once_name -> $once_reply,)+);
    };
    (@replies $all:ident, $($module:ident::$name:ident -> $reply:ty,)+) => {$(
        impl From<$module::$name> for $all {
            fn from(call: $module::$name) -> Self {
                Self::$name(call)
            }
        }

        impl $crate::Call for $module::$name {
            type Request = $all;
            type Reply = $reply;
        }
    )+};
}

calls! {
    /// Everything that can be asked of a sandbox.
    pub enum Request;
    repeatable {
        sandbox::Hello -> sandbox::Greeting,
        sandbox::Furnish -> u64,
        sandbox::Watch -> (),
        sandbox::Listeners -> Vec<std::net::SocketAddr>,
        sandbox::Connect -> (),
        sandbox::Accept -> (),
        sandbox::Measure -> u64,
        sandbox::EndTasks -> (),
        process::Start -> Option<process::Progress>,
        process::StartWith -> Option<process::Progress>,
        process::Wait -> process::Progress,
        process::ReadOutput -> Vec<process::Chunk>,
        process::Kill -> process::Progress,
        process::Running -> Vec<process::Task>,
        process::Pause -> (),
        process::Activities -> Vec<process::Activity>,
        process::Sessions -> Vec<process::Session>,
        process::GetSession -> process::Session,
        files::Stat -> files::Info,
        files::ReadLink -> Option<String>,
        files::Read -> files::Contents,
        files::SeekLine -> u64,
        files::List -> files::Listing,
        files::Search -> files::Found,
        files::Pack -> files::Packing,
        files::Follow -> (),
        files::Fingerprint -> u64,
        files::Reclaim -> (),
    }
    once {
        process::Run -> (),
        process::Write -> (),
        process::DestroySession -> (),
        files::Commit -> Option<files::Written>,
        files::Unpack -> (),
    }
}

impl Request {
    /// Whether the stream goes on after the answer.
    pub fn is_streaming(&self) -> bool {
        matches!(
            self,
            Self::Watch(_)
                | Self::Connect(_)
                | Self::Accept(_)
                | Self::Run(_)
                | Self::Pause(_)
                | Self::Pack(_)
                | Self::Unpack(_)
                | Self::Follow(_)
        )
    }
}
