//! Getting images: dsh builds its own, and pulls any other.

use std::io;
use std::path::Path;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::query_parameters::{BuildImageOptionsBuilder, CreateImageOptionsBuilder};
use docker_credential::DockerCredential;
use dsh_backend::Progress;
use dsh_base::files::{self, About};
use dsh_base::{Fault, Result, bundled, ids};
use dsh_data::DataDir;
use dsh_settings::DEFAULT_IMAGE;
use futures_util::StreamExt;

use crate::engine::{Answer, Engine, NOT_FOUND, reason};

const PUBLIC_BASE: &str = "debian:bookworm-slim";

/// Made by `scripts/debian-base.sh` where no registry answers.
const LOCAL_BASE: &str = "dsh-base:bookworm";

/// An image that dsh builds from sources inside its binary. It is never pulled: the name is not ours on any registry.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Recipe {
    /// The development image that projects use.
    Default,
    /// The compilers for Rust and Python tools.
    Builder,
    /// dsh itself, as it is running now. It needs Linux.
    Server,
}

type Files = Vec<(String, &'static [u8])>;

impl Recipe {
    pub fn tag(self) -> String {
        match self {
            Self::Default => DEFAULT_IMAGE.to_owned(),
            Self::Server => "dsh:latest".to_owned(),
            // It holds the SDK, so each dsh needs the one made from its own sources.
            Self::Builder => {
                let digests: String =
                    self.files().iter().map(|(name, bytes)| name.clone() + &ids::digest(bytes)).collect();
                format!("dsh-builder:{}", &ids::digest(digests.as_bytes())[..12])
            }
        }
    }

    fn files(self) -> Files {
        let folders: &[_] = match self {
            Self::Default => &[("images/default/", "")],
            Self::Server => &[("images/server/", "")],
            Self::Builder => &[
                ("images/builder/", ""),
                ("wit/", "wit/"),
                ("plugins/sdk/", "sdk/"),
                ("plugins/python/", "python/"),
            ],
        };
        folders.iter().flat_map(|(from, to)| bundled::sources(from, to)).collect()
    }

    fn context(self) -> Result<Vec<u8>> {
        let mut files: Vec<(String, &[u8])> =
            [self.files(), bundled::sources("Cargo.lock", "Cargo.lock")].concat();
        files.push(("ca-certificates.crt".to_owned(), dsh_machine::trusted_certificates().as_bytes()));
        let program = match self {
            Self::Server => {
                Some(std::fs::read("/proc/self/exe").about("The image takes a Linux build of dsh")?)
            }
            _ => None,
        };
        files.extend(program.as_deref().map(|program| ("dsh".to_owned(), program)));
        archive(files.iter().map(|(name, bytes)| (Path::new(name), *bytes)))
    }
}

/// A tar archive of files that anyone may read and run.
pub fn archive<'a>(files: impl IntoIterator<Item = (&'a Path, &'a [u8])>) -> Result<Vec<u8>> {
    let build = || -> io::Result<_> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, bytes) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o755);
            archive.append_data(&mut header, name, bytes)?;
        }
        archive.into_inner()
    };
    build().about("An archive")
}

impl Engine {
    pub async fn has_image(&self, image: &str) -> Result<bool> {
        Ok(self.find_image(image).await?.is_some())
    }

    pub(crate) async fn find_image(&self, image: &str) -> Result<Option<bollard::models::ImageInspect>> {
        // The name goes into a URL's path.
        let is_plain = |each: char| each.is_ascii_alphanumeric() || "._-/:@".contains(each);
        if !image.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !image.chars().all(is_plain)
            || image.contains("..")
        {
            return Err(Fault::invalid(format!("{image:?} is not an image's name.")));
        }
        self.api.inspect_image(image).await.unless(&[NOT_FOUND]).doing(&format!("look up the image {image}"))
    }

    pub(crate) async fn ensure_image(
        &self,
        data: &DataDir,
        image: &str,
        progress: Progress<'_>,
    ) -> Result<()> {
        let progress: Progress<'_> =
            &|line| progress(&format!("Getting the image {image}: {}", dsh_base::text::glimpse(line)));
        match image.strip_suffix(":latest").unwrap_or(image) == DEFAULT_IMAGE.trim_end_matches(":latest") {
            true => self.ensure_built(data, Recipe::Default, progress).await,
            false => self.ensure_pulled(image, progress).await,
        }
    }

    /// Builds the image unless it is there. Projects that need it at the same time share one build.
    pub async fn ensure_built(&self, data: &DataDir, recipe: Recipe, progress: Progress<'_>) -> Result<()> {
        let tag = recipe.tag();
        let turn = files::lock_file(&data.top().join(format!("build-{recipe:?}.lock").to_lowercase()))?;
        while !self.has_image(&tag).await? {
            if turn.try_lock().is_ok() {
                return self.build_own(data, recipe, &tag, None, false, progress).await;
            }
            progress("waiting for a build that another project started");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// `afresh` passes over the engine's cache of earlier builds.
    pub async fn build_own(
        &self,
        data: &DataDir,
        recipe: Recipe,
        tag: &str,
        base: Option<&str>,
        afresh: bool,
        progress: Progress<'_>,
    ) -> Result<()> {
        let base = self.base(base, progress).await?;
        let options = BuildImageOptionsBuilder::new().t(tag).nocache(afresh);
        let arguments = [("BASE".to_owned(), base.to_owned())].into();
        let built =
            self.run_build(data, options, arguments, io::Cursor::new(recipe.context()?), progress).await;
        built.map_err(|why| Fault::unavailable(format!("Building {tag} on {base} failed{why}")))
    }

    async fn base<'a>(&self, wanted: Option<&'a str>, progress: Progress<'_>) -> Result<&'a str> {
        if let Some(base) = wanted {
            return self.ensure_pulled(base, progress).await.map(|()| base);
        }
        if self.has_image(LOCAL_BASE).await? {
            return Ok(LOCAL_BASE);
        }
        self.ensure_pulled(PUBLIC_BASE, progress).await.map(|()| PUBLIC_BASE).map_err(|fault| {
            Fault::unavailable(format!(
                "{fault} Without a registry, run `make images` in dsh's source, \
                 or `dsh build --base IMAGE` with a Debian image that you have."
            ))
        })
    }

    async fn ensure_pulled(&self, image: &str, progress: Progress<'_>) -> Result<()> {
        if self.has_image(image).await? {
            return Ok(());
        }
        if [crate::build::BUILT, crate::build::SET_UP].iter().any(|own| image.starts_with(&format!("{own}:")))
        {
            return Err(Fault::not_found(format!(
                "The image {image}, which dsh built, has been removed from Docker. Ask the user to run `dsh rebuild` with \
                 --devcontainer, --compose or --dockerfile."
            )));
        }
        progress(&format!("pulling {image}"));
        // Without a tag the engine would pull all of them.
        let is_tagged = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let reference = if is_tagged { image.to_owned() } else { format!("{image}:latest") };
        let mut steps = self.api.create_image(
            Some(CreateImageOptionsBuilder::new().from_image(&reference).build()),
            None,
            stored_login(image),
        );
        while let Some(step) = steps.next().await {
            let step = step.map_err(|error| {
                Fault::not_found(format!(
                    "The image {image} is not on this machine, and pulling it failed: {}. Check its name, \
                     or run `docker login` if it is private.",
                    reason(&error)
                ))
            })?;
            progress(&format!("{} {}", step.status.unwrap_or_default(), step.id.unwrap_or_default()));
        }
        Ok(())
    }
}

/// What `docker login` has stored for the image's registry, in its settings or with a credential helper.
fn stored_login(image: &str) -> Option<DockerCredentials> {
    let is_registry = |first: &&str| {
        (first.contains(['.', ':']) || *first == "localhost")
            && !["docker.io", "index.docker.io"].contains(first)
    };
    let registry = image
        .split_once('/')
        .map(|(first, _)| first)
        .filter(is_registry)
        .unwrap_or("https://index.docker.io/v1/");
    let login = DockerCredentials { serveraddress: Some(registry.to_owned()), ..Default::default() };
    Some(match docker_credential::get_credential(registry).ok()? {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..login },
        DockerCredential::UsernamePassword(user, password) => {
            DockerCredentials { username: Some(user), password: Some(password), ..login }
        }
    })
}
