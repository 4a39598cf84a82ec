//! Naming components and exporting them from a library.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Emitter, Error, FormatComponent, FormatHandle, Host, ParserComponent, ParserHandle, RecordSource, Result, Source,
    StatefulTransform, StoreComponent, StoreHandle, Transform,
    documents::{FetcherComponent, FetcherHandle},
    options,
    raw::{ComponentInfo, Created, ErasedEmitter, ErasedSource, ErasedStateful, ErasedTransform, Kind},
    record_source::Gathered,
};

/// What every kind of component has.
pub trait Component: Sized + Send + 'static {
    /// As a spec names it, such as `acme-source`.
    const NAME: &'static str;
    /// Valid options, as JSON, for help texts.
    const EXAMPLE: &'static str = "{}";
    /// Drives parsing, validation, help and the JSON Schema. Its doc comments are the users' reference.
    /// Unknown keys are refused, and enumerated values may come in any case.
    type Options: DeserializeOwned + JsonSchema + Send + Sync + 'static;
}

/// A component that is another one under other options, as `s3-fetcher` is `store-fetcher` on an S3 URL.
pub trait Preset: Component {
    const KIND: Kind;

    /// The other component's name and options.
    fn expand(options: Self::Options) -> Result<(&'static str, Value)>;
}

/// A named set of components. [`export_plugin!`](crate::export_plugin) makes one.
pub struct Plugin {
    pub name: &'static str,
    pub version: &'static str,
    pub components: Vec<Definition>,
}

/// One component of a [`Plugin`].
pub struct Definition {
    pub(crate) info: ComponentInfo,
    pub(crate) example: &'static str,
    pub(crate) schema: fn() -> Value,
    pub(crate) imply: fn(&Implied) -> Result<Value>,
    pub(crate) create: fn(&Value, &Host) -> Result<Created>,
}

/// One end of `pipeyard copy`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Implied {
    /// The path or URL as typed.
    pub location: String,
    /// The ending or scheme that picked the component, in lower case.
    pub format: String,
    pub overwrite: bool,
}

impl Definition {
    fn new<C: Component>(kind: Kind, create: fn(&Value, &Host) -> Result<Created>) -> Self {
        Self {
            info: ComponentInfo {
                name: C::NAME.into(),
                kind,
                endings: Vec::new(),
                schemes: Vec::new(),
                content_types: Vec::new(),
            },
            example: C::EXAMPLE,
            schema: options::schema::<C::Options>,
            imply: |_| Err(Error::new("this component needs a spec")),
            create,
        }
    }

    pub fn source<S: Source>() -> Self {
        Self::new::<S>(Kind::Source, |options, host| {
            Ok(Created::Source(ErasedSource::<S>::handle(options::parse(options)?, host)))
        })
    }

    pub fn record_source<S: RecordSource>() -> Self {
        Self::source::<Gathered<S>>()
    }

    pub fn transform<T: Transform>() -> Self {
        Self::new::<T>(Kind::Transform, |options, host| {
            Ok(Created::Transform(ErasedTransform::<T>::handle(&options::parse(options)?, host)?))
        })
    }

    pub fn stateful_transform<T: StatefulTransform>() -> Self {
        Self::new::<T>(Kind::Transform, |options, host| {
            Ok(Created::Transform(ErasedStateful::<T>::handle(options::parse(options)?, host)))
        })
    }

    pub fn emitter<E: Emitter>() -> Self {
        Self::new::<E>(Kind::Emitter, |options, host| {
            Ok(Created::Emitter(ErasedEmitter::<E>::handle(options::parse(options)?, host)))
        })
    }

    pub fn store<S: StoreComponent>() -> Self {
        let mut definition = Self::new::<S>(Kind::Store, |options, host| {
            Ok(Created::Store(StoreHandle::new(S::new(options::parse(options)?, host)?)))
        });
        definition.info.schemes = owned(S::SCHEMES);
        definition
    }

    pub fn format<F: FormatComponent>() -> Self {
        Self::new::<F>(Kind::Format, |options, host| {
            Ok(Created::Format(FormatHandle::new(F::new(options::parse(options)?, host)?)))
        })
    }

    /// A source whose batches are [`Tuple::batch`](crate::documents::Tuple::batch)es.
    pub fn iterator<S: Source>() -> Self {
        Self::source::<S>().of_kind(Kind::Iterator)
    }

    /// A [`RecordSource`] that yields only [`Tuple::batch`](crate::documents::Tuple::batch)es.
    pub fn record_iterator<S: RecordSource>() -> Self {
        Self::iterator::<Gathered<S>>()
    }

    pub fn fetcher<F: FetcherComponent>() -> Self {
        Self::new::<F>(Kind::Fetcher, |options, host| {
            Ok(Created::Fetcher(FetcherHandle::new(F::new(options::parse(options)?, host)?)))
        })
    }

    /// An emitter whose batches are of [`Outcome`](crate::documents::Outcome)s.
    pub fn reporter<E: Emitter>() -> Self {
        Self::emitter::<E>().of_kind(Kind::Reporter)
    }

    pub fn preset<P: Preset>() -> Self {
        Self::new::<P>(P::KIND, |options, host| {
            let (name, options) = P::expand(options::parse(options)?)?;
            // Pointers into the other component's options would mislead.
            host.create(name, &options).map_err(|error| Error::of(error.kind(), error))
        })
    }

    fn of_kind(mut self, kind: Kind) -> Self {
        self.info.kind = kind;
        self
    }

    pub fn parser<P: ParserComponent>() -> Self {
        let mut definition = Self::new::<P>(Kind::Parser, |options, host| {
            Ok(Created::Parser(ParserHandle::new(P::new(options::parse(options)?, host)?)))
        });
        definition.info.content_types = owned(P::CONTENT_TYPES);
        definition
    }

    /// Lets `copy` and `preview` pick this source or emitter for files with these endings. `imply` gives its options.
    pub fn for_endings(mut self, endings: &[&str], imply: fn(&Implied) -> Result<Value>) -> Self {
        self.info.endings = owned(endings);
        Self { imply, ..self }
    }

    /// Lets `copy` and `preview` pick this source or emitter for URLs with these schemes. `imply` gives its options.
    pub fn for_schemes(mut self, schemes: &[&str], imply: fn(&Implied) -> Result<Value>) -> Self {
        self.info.schemes = owned(schemes);
        Self { imply, ..self }
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

/// Makes this `cdylib` a plugin: `export_plugin!("acme", [Definition::record_source::<Acme>()]);`
///
/// It also defines `pub fn plugin() -> Plugin`, for linking the same components into a program or a test.
#[macro_export]
macro_rules! export_plugin {
    ($name:expr, [$($component:expr),+ $(,)?]) => {
        /// This plugin's components.
        pub fn plugin() -> $crate::Plugin {
            $crate::Plugin { name: $name, version: env!("CARGO_PKG_VERSION"), components: vec![$($component),+] }
        }

        #[allow(unsafe_code)]
        const _: () = {
            use $crate::abi::{
                Object, PluginTable, PluginTableRef,
                abi_stable::{
                    library::{CheckTypeLayout, LibHeader, RootModuleResult, __call_root_module_loader},
                    prefix_type::PrefixTypeTrait,
                },
            };

            extern "C" fn open(logger: Object) -> Object {
                $crate::raw::open_plugin(plugin, logger)
            }

            extern "C" fn table() -> RootModuleResult {
                __call_root_module_loader(|| Ok(PluginTable { open }.leak_into_prefix()))
            }

            #[unsafe(no_mangle)]
            extern "C" fn pipeyard_abi_version() -> *const ::std::ffi::c_char {
                $crate::abi::C_VERSION.as_ptr().cast()
            }

            #[unsafe(no_mangle)]
            // SAFETY: `table` gives a `PluginTableRef`, as declared here.
            static pipeyard_abi_header: LibHeader =
                unsafe { LibHeader::from_constructor::<PluginTableRef>(table, CheckTypeLayout::Yes) };
        };
    };
}
