//! `dsh build`, which makes dsh's own images on the Docker engine.

use dsh_backend_docker::{Engine, Recipe};
use dsh_base::Result;
use dsh_data::DataDir;

use crate::console::{Spinner, say};

#[derive(clap::Args)]
pub struct Build {
    #[arg(value_enum, default_value = "default")]
    image: Recipe,
    /// Build on this Debian or Ubuntu image [default: debian:bookworm-slim]
    #[arg(long)]
    base: Option<String>,
    /// Give the image this name in place of its usual one
    #[arg(long)]
    tag: Option<String>,
    /// Build afresh even if the image exists
    #[arg(short, long)]
    force: bool,
}

impl Build {
    pub async fn run(self, data: &DataDir) -> Result<()> {
        let engine = Engine::connect().await?;
        let spinner = Spinner::new();
        let tag = self.tag.unwrap_or_else(|| self.image.tag());
        let progress = |line: &str| spinner.show(line);
        if self.force || self.base.is_some() || self.image == Recipe::Server || tag != self.image.tag() {
            engine.build_own(data, self.image, &tag, self.base.as_deref(), self.force, &progress).await?;
        } else {
            engine.ensure_built(data, self.image, &progress).await?;
        }
        drop(spinner);
        say(format_args!("The image {tag} is ready."));
        Ok(())
    }
}
