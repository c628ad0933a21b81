//! The links that a worker knows to be in the ledger. Most links of a site are on many of its pages, and asking Redis
//! each time would cost more than the fetch.

use leveret_common::fingerprint::Fingerprint;
use leveret_common::task::Run;

/// At 20 bytes each.
const REMEMBERED: usize = 1 << 18;

/// When and where a link was seen.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub run: Run,
    /// It changes when the ledger forgets something.
    pub epoch: u64,
    /// 0 without a depth limit, since a known link is then known at any depth.
    pub depth: u32,
}

#[derive(Default)]
pub(super) struct Memory {
    /// The run and the epoch that the entries are true in.
    era: (Run, u64),
    /// A link's place follows from its fingerprint, and a later link simply replaces it.
    entries: Vec<([u8; 16], u32)>,
}

fn place(id: Fingerprint) -> usize {
    u128::from_be_bytes(id.0) as usize % REMEMBERED
}

impl Memory {
    pub(super) fn knows(&self, Sighting { run, epoch, depth }: Sighting, id: Fingerprint) -> bool {
        let entry = self.entries.get(place(id)).filter(|_| self.era == (run, epoch));
        entry.is_some_and(|(known, nearest)| *known == id.0 && *nearest <= depth)
    }

    pub(super) fn note(&mut self, sighting: Sighting, id: Fingerprint) {
        let era = (sighting.run, sighting.epoch);
        if self.era != era || self.entries.is_empty() {
            (self.era, self.entries) = (era, vec![([0; 16], 0); REMEMBERED]);
        }
        if !self.knows(sighting, id) {
            self.entries[place(id)] = (id.0, sighting.depth);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_known_only_in_its_run_and_epoch_and_no_nearer_the_seed() {
        let (mut memory, id) = (Memory::default(), Fingerprint::digest(&[b"link"]));
        let seen = Sighting { run: Run(1), epoch: 0, depth: 3 };
        assert!(!memory.knows(seen, id));
        memory.note(seen, id);
        memory.note(Sighting { depth: 5, ..seen }, id);
        assert!(memory.knows(seen, id) && memory.knows(Sighting { depth: 4, ..seen }, id));
        for other in [Sighting { depth: 2, ..seen }, Sighting { epoch: 1, ..seen }, Sighting { run: Run(2), ..seen }] {
            assert!(!memory.knows(other, id));
        }
    }
}
