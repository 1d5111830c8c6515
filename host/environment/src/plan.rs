//! From a request to images and settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use dsh_backend::Progress;
use dsh_backend::images::{Build, ImageFacts, Images};
use dsh_base::{Fault, Result, text, user_files};
use dsh_data::DataDir;
use dsh_merge::Rules;
use dsh_settings::{Command, DEFAULT_IMAGE};

use crate::compose::Compose;
use crate::context;
use crate::devcontainer::features::{self, Feature};
use crate::devcontainer::metadata::{self, Metadata};
use crate::devcontainer::{self, Devcontainer, user};
use crate::origin::{self, Kind, Origin, Request};
use crate::repository::Repository;
use crate::terms::Terms;

/// All that the repository's files have to say. It holds their contents, so what is built is what was shown.
#[derive(Default)]
pub struct Plan {
    /// Before any dev container's metadata.
    pub(crate) terms: Terms,
    pub(crate) build: Option<Build>,
    pub(crate) service_builds: BTreeMap<String, Build>,
    /// The service in the sandbox whose command is to follow the image's entry point.
    pub(crate) takes_entrypoint: Option<String>,
    devcontainer: Option<Devcontainer>,
    pub(crate) features: Vec<Feature>,
    files: BTreeMap<PathBuf, String>,
}

pub struct Built {
    /// They may say more than the plan's, from the image's label.
    pub terms: Terms,
    pub origin: Origin,
}

impl Plan {
    /// A dev container's script for this machine, if the operator has allowed one. It may write the other files.
    pub fn initialize_command(request: &Request, rules: Rules) -> Result<Option<String>> {
        if request.kind != Kind::Devcontainer || !request.allowed.contains("initializeCommand") {
            return Ok(None);
        }
        let repository = Repository::open(&request.repository, rules)?;
        devcontainer::initialize_command(
            &repository,
            &file_of(&repository, request)?,
            &mut Self::for_request(request),
        )
    }

    fn for_request(request: &Request) -> Self {
        Self { terms: Terms { allowed: request.allowed.clone(), ..Terms::default() }, ..Self::default() }
    }

    /// It gets a dev container's features too, which may take the network.
    pub async fn read(request: &Request, rules: Rules, is_copy: bool) -> Result<Self> {
        let repository = Repository { is_copy, ..Repository::open(&request.repository, rules)? };
        let mut plan = Self::read_files(&repository, request)?;
        if let Some(file) = &plan.devcontainer {
            plan.features = features::get_all(&repository, file, &mut plan.terms).await?;
        }
        Ok(Self { files: repository.read.take(), ..plan })
    }

    /// What a dev container says that needs no build and runs nothing.
    pub fn plain_terms(request: &Request) -> Result<Terms> {
        let plan = Self::read_files(
            &Repository::open(&request.repository, Rules::new(None, Default::default())?)?,
            request,
        )?;
        let Terms { image, environment, ports, mut left_out, .. } = plan.terms();
        if plan.needs_consent() || plan.devcontainer.is_some_and(|file| !file.features.is_empty()) {
            left_out.push(
                "its build, features, services and commands. `dsh rebuild --devcontainer` applies them"
                    .to_owned(),
            );
        }
        Ok(Terms { image, environment, ports, left_out, ..Terms::default() })
    }

    pub(crate) fn read_files(repository: &Repository, request: &Request) -> Result<Self> {
        let mut plan = Self::for_request(request);
        match request.kind {
            Kind::Devcontainer => {
                plan.devcontainer =
                    Some(devcontainer::read(repository, &file_of(repository, request)?, &mut plan)?)
            }
            Kind::Compose => {
                let file = file_of(repository, request)?;
                let mut files = vec![file.clone()];
                for name in origin::OVERRIDE_FILES {
                    let overriding = file.with_file_name(name);
                    if request.file.is_none() && repository.resolve(&overriding)?.is_some() {
                        files.push(overriding);
                        break;
                    }
                }
                let compose = Compose::read(repository, &files, &mut plan.terms)?;
                compose.apply(
                    request.service.clone().or(compose.likely_main()).as_deref(),
                    true,
                    None,
                    &mut plan,
                )?;
            }
            Kind::Dockerfile => {
                let folder =
                    repository.require(Path::new(""), request.context.as_deref().unwrap_or(Path::new("")))?;
                plan.build =
                    Some(match request.file.as_ref().filter(|file| !file.starts_with(&repository.root)) {
                        Some(own) => {
                            let text = user_files::read(own)?
                                .ok_or_else(|| Fault::not_found(format!("There is no {}.", own.display())))?;
                            context::build_from(repository, &text, None, &folder)?
                        }
                        None => context::build_of(repository, &file_of(repository, request)?, &folder)?,
                    });
            }
        }
        if let Some(build) = &mut plan.build {
            build.arguments.extend(request.arguments.clone());
            build.target = request.target.clone().or(build.target.take());
        }
        Ok(plan)
    }

    /// As far as they are known without the image.
    pub fn terms(&self) -> Terms {
        self.terms_on(None)
    }

    pub(crate) fn terms_on(&self, image: Option<&ImageFacts>) -> Terms {
        let mut terms = self.terms.clone();
        if let Some((name, image)) = self.takes_entrypoint.as_ref().zip(image)
            && let Some(command) = terms.services.get_mut(name).and_then(|service| service.command.as_mut())
        {
            *command = Command::Words([image.entrypoint.clone(), command.words()].concat());
        }
        if let Some(file) = &self.devcontainer {
            let label = image.and_then(|image| image.labels.get(metadata::LABEL));
            let mut all = label.map(|label| Metadata::of_label(label)).unwrap_or_default();
            all.extend(self.features.iter().map(|feature| feature.metadata.of_feature()));
            let all: Vec<&Metadata> = all.iter().chain([&file.metadata]).collect();
            metadata::apply(&all, &file.place, image.map(|image| &image.variables), &mut terms);
            terms.user = terms.user.or(image.and_then(|image| image.user.clone()));
        }
        terms
    }

    /// Whether anything of the repository's would run, or anything of the host's be handed over.
    pub fn needs_consent(&self) -> bool {
        let Terms { setup, services, allowed, .. } = self.terms();
        self.build.is_some()
            || !(self.features.is_empty() && setup.is_empty() && services.is_empty() && allowed.is_empty())
    }

    /// What it would build, in lines for a person.
    pub fn builds(&self) -> Vec<String> {
        let describe = |whose: &str, build: &Build| {
            let size = build.context.archive.metadata().map_or(0, |archive| archive.len());
            let mut lines =
                vec![format!("Build {whose}, with {} of the repository's files:", ByteSize(size))];
            lines.extend(
                build
                    .arguments
                    .iter()
                    .map(|(name, value)| format!("  --build-arg {name}={}", text::glimpse(value))),
            );
            lines.extend(build.target.iter().map(|target| format!("  --target {target}")));
            lines.extend(build.dockerfile.lines().map(|line| format!("  {line}")));
            lines
        };
        let feature = |feature: &Feature| {
            let options: String = feature
                .options
                .iter()
                .map(|(name, value)| format!(" {name}={}", text::glimpse(value)))
                .collect();
            format!("Install the feature {}{options}", feature.name)
        };
        let own = self.build.iter().flat_map(|build| describe("the image", build));
        let services = self
            .service_builds
            .iter()
            .flat_map(|(name, build)| describe(&format!("the service {name}"), build));
        own.chain(self.features.iter().map(feature)).chain(services).collect()
    }

    /// `images` is nothing for a backend that cannot build.
    pub async fn carry_out(
        mut self,
        request: Request,
        images: Option<&dyn Images>,
        data: &DataDir,
        progress: Progress<'_>,
    ) -> Result<Built> {
        let terms = match images {
            Some(images) => self.build_all(images, data, progress).await?,
            None if self.builds().is_empty() => self.terms_without_images(),
            None => {
                return Err(Fault::unsupported(
                    "This backend builds no images. Build and push one yourself, and pass --image.",
                ));
            }
        };
        Ok(Built { origin: Origin { request, files: self.files, settings: terms.settings() }, terms })
    }

    fn terms_without_images(&self) -> Terms {
        let mut terms = self.terms_on(Some(&ImageFacts::default()));
        if terms.user.take().is_some() {
            terms.leave_out("its user, which this backend cannot change");
        }
        if let Some(name) = &self.takes_entrypoint {
            terms.leave_out(format!(
                "any entry point of the image, in the service {name}. Give it an `entrypoint`"
            ));
        }
        terms
    }

    async fn build_all(
        &mut self,
        images: &dyn Images,
        data: &DataDir,
        progress: Progress<'_>,
    ) -> Result<Terms> {
        for (name, build) in std::mem::take(&mut self.service_builds) {
            let image = images.build(data, build, progress).await?;
            self.terms.services.entry(name).or_default().image = Some(image);
        }
        if let Some(build) = self.build.take() {
            self.terms.image = Some(images.build(data, build, progress).await?);
        }
        if self.devcontainer.is_none() && self.takes_entrypoint.is_none() {
            return Ok(self.terms());
        }
        let base = self.terms.image.clone().unwrap_or(DEFAULT_IMAGE.to_owned());
        let mut facts = images.get(data, &base, progress).await?;
        let Some(file) = &self.devcontainer else { return Ok(self.terms_on(Some(&facts))) };
        let user = self.terms_on(Some(&facts)).user;
        if user.is_some() || !self.features.is_empty() {
            let container_user =
                file.metadata.container_user.as_deref().or(facts.user.as_deref()).unwrap_or("root");
            let build =
                user::build_on(&base, &self.features, user.as_deref(), container_user, &images.ids().await?)?;
            let image = images.build(data, build, progress).await?;
            facts = ImageFacts { user: facts.user, ..images.get(data, &image, progress).await? };
            self.terms.image = Some(image);
        }
        let mut terms = self.terms_on(Some(&facts));
        let home = user.as_deref().and_then(|user| user.split(':').next()).and_then(|user| match user {
            "root" | "0" => Some("/root".to_owned()),
            _ => user.parse::<u32>().is_err().then(|| format!("/home/{user}")),
        });
        terms.environment.extend(
            home.filter(|_| !terms.environment.contains_key("HOME")).map(|home| ("HOME".to_owned(), home)),
        );
        Ok(terms)
    }
}

/// Its place in the repository.
fn file_of(repository: &Repository, request: &Request) -> Result<PathBuf> {
    let named = repository.require(Path::new(""), request.file.as_deref().unwrap_or(Path::new("")))?;
    if !repository.root.join(&named).is_dir() {
        return Ok(named);
    }
    let usual = match request.kind {
        Kind::Devcontainer => return devcontainer::find(repository, &named),
        Kind::Compose => &origin::COMPOSE_FILES[..],
        Kind::Dockerfile => &origin::DOCKERFILES,
    };
    let found = usual
        .iter()
        .map(|name| named.join(name))
        .find(|file| repository.root.join(file).symlink_metadata().is_ok());
    found.ok_or_else(|| {
        Fault::not_found(format!("There is no {} in {}.", usual[0], repository.root.join(&named).display()))
    })
}
