//! What the tests share.

mod command;

pub use self::command::{finish, python, repository, succeed};
