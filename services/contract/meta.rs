//! A function's identity, in types that can be neither left out nor swapped.

use std::{fmt, num::NonZeroU64, sync::Arc};

/// The longest value of any text field: the longest name that Kubernetes allows.
const MAX_FIELD_BYTES: usize = 253;

/// A field that is missing or unusable, named as the proto spells it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {problem}")]
pub struct InvalidField {
    field: &'static str,
    problem: &'static str,
}

impl InvalidField {
    pub(crate) fn new(field: &'static str, problem: &'static str) -> Self {
        Self { field, problem }
    }

    pub(crate) fn missing(field: &'static str) -> Self {
        Self::new(field, "is required and must not be empty")
    }

    /// The field's name in the proto, such as `resource_version`.
    pub fn field(&self) -> &'static str {
        self.field
    }
}

macro_rules! text_field {
    ($(#[$doc:meta])* $visibility:vis $name:ident, $field:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(Arc<str>);

        impl $name {
            /// Accepts 1 to 253 printable ASCII characters without spaces, so the value is safe in a header or a log.
            pub fn new(text: impl AsRef<str>) -> Result<Self, InvalidField> {
                checked($field, text.as_ref()).map(Self)
            }

            /// The value as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

fn checked(field: &'static str, text: &str) -> Result<Arc<str>, InvalidField> {
    if text.is_empty() {
        Err(InvalidField::missing(field))
    } else if text.len() > MAX_FIELD_BYTES {
        Err(InvalidField::new(field, "is longer than 253 bytes"))
    } else if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        Err(InvalidField::new(field, "may hold only printable ASCII characters, without spaces"))
    } else {
        Ok(text.into())
    }
}

text_field! {
    /// An object's `metadata.namespace`.
    pub Namespace, "namespace"
}
text_field! {
    /// An object's `metadata.name`.
    pub Name, "name"
}
text_field! {
    /// An object's `metadata.uid`: it tells a function from an earlier one of the same name.
    pub Uid, "uid"
}
text_field! {
    /// An object's `metadata.resourceVersion`. It is carried for diagnosis; a change to it alone keeps every pod.
    pub ResourceVersion, "resource_version"
}
text_field! {
    /// Identifies everything that a pod was loaded with, as one opaque value. Equal revisions run the same code.
    pub(crate) Revision, "revision"
}
text_field! {
    /// A pod's name, which no other pod of any executor has had.
    pub(crate) PodName, "pod"
}
text_field! {
    /// Names one router process for as long as it lives.
    pub(crate) RouterId, "router_id"
}

/// An object's `metadata.generation`. It is never zero, which is what an omitted one would read as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation(NonZeroU64);

impl Generation {
    /// Accepts any positive number.
    pub fn new(generation: i64) -> Result<Self, InvalidField> {
        let positive = u64::try_from(generation).ok().and_then(NonZeroU64::new);
        positive.map(Self).ok_or(InvalidField::new("generation", "is required and must be positive"))
    }

    /// The number, as Kubernetes stores it.
    pub fn get(self) -> i64 {
        self.0.get().cast_signed()
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Joins a function's name to that of one of its versions or aliases. No object's own name can contain it.
const QUALIFIER_MARK: char = ':';

pub(super) fn split_name(name: &str) -> (&str, Option<&str>) {
    let parts = name.split_once(QUALIFIER_MARK).filter(|(name, rest)| !name.is_empty() && !rest.is_empty());
    parts.map_or((name, None), |(name, qualifier)| (name, Some(qualifier)))
}

impl Name {
    /// Takes `hello:prod` apart. The second part is `None` for a plain name.
    pub(crate) fn split(&self) -> (&str, Option<&str>) {
        split_name(self.as_str())
    }

    /// The name of this function's version or alias.
    pub(crate) fn qualified(&self, qualifier: &str) -> Result<Self, InvalidField> {
        Self::new(format!("{self}{QUALIFIER_MARK}{qualifier}"))
    }
}

/// An object's namespace and name. It prints as `namespace/name`.
///
/// A function's versions and aliases have *qualified* keys, such as `default/hello:hello-v2` and `default/hello:prod`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub namespace: Namespace,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Result<Self, InvalidField> {
        Ok(Self { namespace: Namespace::new(namespace)?, name: Name::new(name)? })
    }

    /// The key of this function's version or alias.
    pub fn qualified(&self, qualifier: &str) -> Result<Self, InvalidField> {
        Ok(Self { namespace: self.namespace.clone(), name: self.name.qualified(qualifier)? })
    }

    /// The name of the version or alias, if this is the key of one.
    pub fn qualifier(&self) -> Option<&str> {
        self.name.split().1
    }

    /// Whether `other` is this key, or that of a version or an alias of this function.
    pub fn includes(&self, other: &Self) -> bool {
        self.namespace == other.namespace && (self.name == other.name || self.name.as_str() == other.name.split().0)
    }

    /// The key of the Function itself.
    pub fn unqualified(&self) -> Self {
        match self.name.split() {
            (function, Some(_)) => Self { namespace: self.namespace.clone(), name: Name(function.into()) },
            (_, None) => self.clone(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// One generation of one function, which is either its live spec or a published version.
///
/// It has no default and no public field, and each part has a type of its own, so code that omits or swaps one does
/// not compile.
///
/// ```
/// use tapline::contract::{FunctionMeta, Generation, Name, Namespace, ResourceVersion, Uid};
///
/// let meta = FunctionMeta::new(
///     Namespace::new("default")?,
///     Name::new("hello")?,
///     Uid::new("0b1f6c1e-5d0a-4c57-9a53-2f4f1f0c8a11")?,
///     ResourceVersion::new("4711")?,
///     Generation::new(1)?,
/// );
/// assert_eq!(meta.to_string(), "default/hello");
/// # Ok::<(), tapline::contract::InvalidField>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FunctionMeta {
    /// Qualified for a version.
    key: Key,
    name: Name,
    uid: Uid,
    resource_version: ResourceVersion,
    generation: Generation,
}

impl FunctionMeta {
    /// Puts the five parts together. A `name` such as `hello:hello-v2` stands for that version of the function.
    pub fn new(
        namespace: Namespace,
        name: Name,
        uid: Uid,
        resource_version: ResourceVersion,
        generation: Generation,
    ) -> Self {
        let key = Key { namespace, name };
        Self { name: key.unqualified().name, key, uid, resource_version, generation }
    }

    /// The function's namespace.
    pub fn namespace(&self) -> &Namespace {
        &self.key.namespace
    }

    /// The function's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The name of the FunctionVersion, or `None` for the function's live spec.
    pub fn version(&self) -> Option<&str> {
        self.key.qualifier()
    }

    /// The function's UID.
    pub fn uid(&self) -> &Uid {
        &self.uid
    }

    /// The resource version at which the function was read.
    pub fn resource_version(&self) -> &ResourceVersion {
        &self.resource_version
    }

    /// The generation of the function's spec.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    /// Whether both describe the same spec, whatever was written to its labels or status in between.
    pub(crate) fn same_spec(&self, other: &Self) -> bool {
        self.uid == other.uid && self.generation == other.generation
    }
}

impl fmt::Display for FunctionMeta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}
