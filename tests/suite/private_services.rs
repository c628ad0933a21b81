//! The RabbitMQ and Redis that a command starts for itself.

use std::path::Path;
use std::process::Command;

use leveret::services::{Program, Services};

use crate::support::*;

fn within(rig: &Rig, folder: &str, line: &str) -> Command {
    let mut command = rig.command(line);
    command.current_dir(rig.path(folder));
    command
}

#[test]
fn they_run_in_any_folder_and_follow_it_when_it_is_renamed_or_copied() {
    let (rig, site, odd) = (Rig::unstarted(), Site::plain(1), "[old] Ann's \"é\" $x*");
    let ok = |folder: &str, line: &str| Process::spawn(&mut within(&rig, folder, line)).wait().expect(0);
    std::fs::create_dir(rig.path(odd)).unwrap();
    rig.seeds(site.urls(400));
    ok(odd, &format!("crawl ../seeds.txt {FAST} --max-requests 100"));
    std::fs::rename(rig.path(odd), rig.path("moved")).unwrap();
    Process::spawn(&mut rig.program("cp", "-r moved copied")).wait().expect(0);
    ok("copied", &format!("crawl {FAST} --max-requests 1000"));
    assert_eq!((ok("copied", "export").lines().len(), site.page_count()), (400, 400));
    ok("moved", &format!("crawl {FAST} --max-requests 1000"));
    assert_eq!((ok("moved", "export").lines().len(), site.page_count()), (400, 700));
    assert!(!rig.path(odd).exists());
}

#[test]
fn a_command_starts_again_what_it_started_unless_an_operator_took_that_down() {
    let (rig, site) = (Rig::unstarted(), Site::plain(1));
    rig.seeds(site.urls(300));
    let mut crawl = rig.spawn("crawl seeds.txt --allow-private --host-rate 30 --prefetch 16 --settle-time 2s");
    let services = || Services::open(&rig.path(".leveret")).unwrap();
    for (pages, program) in [(20, Program::Redis), (80, Program::Broker)] {
        site.await_pages(pages);
        RUNTIME.block_on(services().kill(program)).unwrap();
    }
    site.await_pages(160);
    rig.ok("down");
    let said = crawl.log().len();
    until("it has been waiting for a while", || crawl.log()[said..].lines().count() >= 2);
    assert!(crawl.is_running() && !crawl.log()[said..].contains("starting it again"));
    rig.ok("up");
    crawl.wait().expect(0).says("the private redis-server has stopped").says("the private rabbitmq-server has stopped");
    assert_eq!(rig.ok("export").lines().len(), 300);
}

struct Mounted<'a>(&'a Path);

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0).status();
    }
}

#[test]
#[ignore = "needs the right to mount; scripts/test --long runs it"]
fn long_spell_of_a_full_disk() {
    let (rig, site) = (Rig::unstarted(), Site::plain(1));
    let disk = rig.path("disk");
    std::fs::create_dir(&disk).unwrap();
    Process::spawn(&mut rig.program("mount", "-t tmpfs -o size=300m tmpfs disk")).wait().expect(0);
    let _mounted = Mounted(&disk);
    rig.seeds(site.urls(1000));
    let crawl =
        Process::spawn(&mut within(&rig, "disk", "crawl ../seeds.txt --allow-private --host-rate 50 --settle-time 2s"));
    site.await_pages(100);
    Process::spawn(&mut rig.program("dd", "if=/dev/zero of=disk/filler bs=4k")).wait().says("No space left");
    std::thread::sleep(seconds(15.0));
    std::fs::remove_file(disk.join("filler")).unwrap();
    println!("{}", crawl.wait().expect(0).log);
    assert_eq!(rig.ok("export disk/results").lines().len(), 1000);
}
