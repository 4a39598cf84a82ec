//! Compiles the code in the plugin guide.

#[cfg(doctest)]
#[doc = include_str!("../docs/plugins.md")]
struct Guide;
