//! Makes a fleet and a history from a seed, plays it, lets it settle, and checks the end.

pub use crate::setting::{diverse_group, on_demand_group, spot_group};
use crate::{
    CELLS, REAPER, SHREDDER, Sim, UPKEEP,
    act::Act,
    agents, cells,
    check::{PROGRESS_BOUND, Violation},
    minutes, parking, reaping, setting, trouble,
    trouble::ROUGH,
    upkeep,
    usage::Usage,
    world::{Counts, World},
};
use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::json;
use std::{collections::BTreeSet, mem::take};

pub struct Played {
    pub violations: Vec<Violation>,
    pub states: Counts,
    pub counts: Counts,
    pub usage: Usage,
    /// How many the seed offers.
    pub ingredients: usize,
    /// From when the last obstacle was lifted until all was at rest.
    pub settled_in: SignedDuration,
    /// Both are empty unless asked for. The timeline has the functions' logs too.
    pub timeline: Vec<String>,
    pub story: Vec<String>,
}

pub fn play(seed: u64, in_words: bool) -> Played {
    play_without(seed, &BTreeSet::new(), in_words)
}

pub(crate) fn play_without(seed: u64, omitted: &BTreeSet<usize>, in_words: bool) -> Played {
    let sim = Sim::new(seed);
    let rng = &mut Rng::with_seed(seed ^ 0x5eed);
    // The other parts draw from a stream of their own, so that adding to them changes no other history.
    let (parks, aside) = (seed % 8 == 1, &mut Rng::with_seed(seed ^ 0xa51de));
    let reaps = seed % 32 == 1 || seed % 32 == 5;
    let (has_cells, apart) = (seed % 16 == 13 || seed % 64 == 1, &mut Rng::with_seed(seed ^ 0xce115));
    let (has_agents, their_own) = (seed % 64 == 61, &mut Rng::with_seed(seed ^ 0xa6e275));
    let (keeps_up, planned) = (seed % 8 == 2 || seed % 64 == 13, &mut Rng::with_seed(seed ^ 0x0b5e55));
    let tiers = &mut Rng::with_seed(seed ^ 0x71e25);
    let (document, spot_groups) = {
        let world = &mut *sim.world();
        world.timeline = in_words.then(Vec::new);
        world.recipe.omitted.clone_from(omitted);
        let spot_groups = setting::fleet(world, rng, tiers);
        setting::workloads(world, rng);
        let mut document = setting::configuration(world, rng);
        if parks {
            parking::workloads(world, aside);
            document["shredder"] = parking::section(world.checker.observing, aside);
        }
        if reaps {
            reaping::workloads(world, aside);
            document["reapers"] = reaping::section(world.checker.observing);
        }
        if has_cells {
            cells::workloads(world, apart, reaps);
            document["cells"] = cells::section(world.checker.observing, apart);
        } else if seed % 2 == 1 {
            document["cells"] = json!({ "maxUnreachable": "100%" });
        }
        if has_agents {
            agents::system(world, their_own.usize(3..=4), their_own.usize(1..=3));
            document["agents"] = agents::section();
        }
        if keeps_up {
            upkeep::configure(world, planned, &mut document);
        }
        world.note(|| document.to_string());
        world.configure(&document.to_string());
        (document, spot_groups)
    };
    // The seeded instances get old enough not to be mistaken for arrivals.
    if has_cells {
        sim.run_for(minutes(8));
        sim.start_schedule(CELLS);
    }
    if has_agents {
        agents::begin(&sim, their_own);
    }
    sim.run_for(minutes(if has_cells { 2 } else { 10 }));
    sim.start_sweeper();
    trouble::faults(&mut sim.world(), rng);
    trouble::script(&mut sim.world(), rng, &spot_groups);
    trouble::among_tiers(&mut sim.world(), tiers);
    if parks {
        sim.start_schedule(SHREDDER);
        parking::script(&mut sim.world(), aside, ROUGH);
    }
    if reaps {
        sim.start_schedule(REAPER);
        reaping::script(&mut sim.world(), aside, ROUGH);
    }
    if has_cells {
        cells::script(&mut sim.world(), apart, ROUGH);
    }
    if has_agents {
        agents::script(&mut sim.world(), their_own, ROUGH);
    }
    let upgrade = keeps_up.then(|| {
        sim.start_schedule(UPKEEP);
        upkeep::script(&mut sim.world(), planned, ROUGH)
    });
    sim.run_for(ROUGH + minutes(5));
    trouble::calm(&mut sim.world());
    sim.act(Act::Resume);
    if has_cells {
        cells::finish(&sim);
    }
    if reaps {
        reaping::finish(&mut sim.world());
    }
    if let Some(upgrade) = upgrade {
        upkeep::finish(&sim, document, upgrade);
    } else if parks {
        parking::finish(&sim, document);
    }
    settle(&sim)
}

fn settle(sim: &Sim) -> Played {
    let calm_since = sim.world().now;
    // Time for the sweeper to find what no event told of.
    sim.run_for(minutes(2));
    sim.run_until(PROGRESS_BOUND / 2 - minutes(2), World::is_quiet);
    if !sim.world().is_quiet() {
        // Heavy instances may have come since.
        trouble::make_room(&mut sim.world());
        sim.run_until(PROGRESS_BOUND / 2, World::is_quiet);
    }
    let world = &mut *sim.world();
    world.check_settled();
    Played {
        violations: take(&mut world.checker.violations),
        states: take(&mut world.states),
        counts: take(&mut world.counts),
        usage: take(&mut world.usage),
        ingredients: world.recipe.offered,
        settled_in: world.now.duration_since(calm_since),
        timeline: world.timeline.take().unwrap_or_default(),
        story: world.story.lines(),
    }
}
