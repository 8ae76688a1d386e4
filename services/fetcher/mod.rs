//! Puts a package, secrets and config maps on disk, and tells the runtime to load.
