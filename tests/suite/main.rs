//! The real binary against real RabbitMQ and Redis, and a test site that misbehaves on request.

mod bad_runs;
mod commands;
mod crashes;
mod dashboard;
mod dashboard_truth;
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
mod mending;
mod outputs;
mod refusals;
mod responses;
mod resuming;
mod servers;
mod service;
mod structure;
mod support;
