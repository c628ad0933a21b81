//! The settings: the options that every command takes, and the file `leveret.toml`.

mod file;

pub use file::SettingsFile;
