//! The real binary against real RabbitMQ and Redis, and a test site that misbehaves on request.

mod commands;
mod crashes;
mod dashboard;
mod data;
mod delivery;
mod faults;
mod formats;
mod hosts;
mod isolation;
mod library;
mod links;
mod losses;
mod memory;
mod outputs;
mod refusals;
mod responses;
mod servers;
mod service;
mod structure;
mod support;
