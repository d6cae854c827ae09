//! The five rules of the slot ledger.

use crate::objects::{NOW, seeded};
use bailiff_core::{
    capacity::{
        book::{Book, Origin, TopUp},
        claim::Claim,
        ledger::{Fill, Ledger, SlotState},
        reconcile::{Holder, Reading, reconcile},
    },
    fleet::{Group, Instance, Lifecycle, Listed, Power, Snapshot},
    ids::{GroupName, InstanceId, RecordId, Zone},
    limits::READ_LAG,
    reason::Reason,
    replacement::{
        closing,
        member::{Member, Role},
        notice::Notice,
        outcome::Outcome,
        record::Record,
        slots,
    },
    request::NoticeKind,
};
use jiff::{SignedDuration, Timestamp};
use proptest::{collection::vec, option, prelude::*};
use std::collections::{BTreeMap, BTreeSet};

fn at(second: i64) -> Timestamp {
    NOW + SignedDuration::from_secs(second)
}

fn zone(number: u8) -> Zone {
    Zone::new(format!("zone-{number}"))
}

fn instance(number: usize, in_zone: u8, launched_at: Timestamp) -> Instance {
    let id = InstanceId::new(format!("i-{number:08}"));
    Instance {
        id,
        group: None,
        zone: zone(in_zone),
        private_dns: None,
        launched_at,
        power: Power::On,
        spot: true,
        image: None,
        instance_type: String::new(),
    }
}

/// A record from an hour ago or less with open slots, and nothing else to say.
fn holder(number: usize, open: i32, needs: Option<u8>) -> Holder {
    let (id, since) = (RecordId::new(format!("record-{number}")), at(number as i64 - 3600));
    let (members, requested, unpaid, awaited, succeeds, has_lent, yields) = Default::default();
    let zone = needs.map(zone);
    Holder {
        id,
        opened_at: since,
        changed_at: since,
        members,
        zone,
        open,
        borrowed: 0,
        requested,
        unpaid,
        awaited,
        succeeds,
        has_lent,
        yields,
    }
}

#[derive(Clone, Debug)]
struct World {
    holders: Vec<Holder>,
    instances: Vec<Instance>,
    claims: BTreeMap<InstanceId, Claim>,
    shortfall: i32,
}

impl World {
    fn snapshot(&self, second: i64) -> Snapshot {
        let listed = |it: &Instance| {
            let (id, zone) = (it.id.clone(), it.zone.clone());
            Listed { id, zone, weight: 1, lifecycle: Lifecycle::InService, protected: false, hooked: false }
        };
        let (instances, desired) =
            (self.instances.iter().map(listed).collect(), self.instances.len() as i32 + self.shortfall);
        let group = Group { instances, desired, ..Group::new(GroupName::new("spot")) };
        Snapshot { read_at: at(second), group, last_failure: None }
    }

    fn read(&self, ledger: &Ledger, second: i64) -> Ledger {
        let snapshot = &self.snapshot(second);
        reconcile(
            ledger,
            &Reading { snapshot, holders: &self.holders, claims: &self.claims, described: &self.instances },
        )
    }

    fn open(&self) -> i32 {
        self.holders.iter().map(|holder| holder.open).sum()
    }

    fn cancelled(&self, ledger: &Ledger) -> i32 {
        let units =
            |it: &Holder| if let Some(SlotState::Cancelled(gap)) = ledger.state_of(&it.id) { gap.units } else { 0 };
        self.holders.iter().map(units).sum()
    }
}

/// Settled holders, and instances that were launched after their slots were opened.
fn plain(instances: std::ops::Range<usize>) -> impl Strategy<Value = World> {
    (vec((1..3, option::of(0..3u8)), 1..5), vec((0..3u8, -60..0i64), instances), 0..4).prop_map(
        |(holders, instances, shortfall)| World {
            holders: holders
                .into_iter()
                .enumerate()
                .map(|(number, (open, needs))| holder(number, open, needs))
                .collect(),
            instances: instances
                .into_iter()
                .enumerate()
                .map(|(n, (zone, second))| instance(n, zone, at(second)))
                .collect(),
            claims: BTreeMap::new(),
            shortfall,
        },
    )
}

/// The same with calls in doubt, overlaps, old instances, members and claims.
fn tangled() -> impl Strategy<Value = World> {
    (plain(0..8), vec(0..8u8, 5), vec(0..8u8, 8), 0..3).prop_map(|(mut world, of_holders, of_instances, over)| {
        world.shortfall -= over;
        for (holder, twist) in world.holders.iter_mut().zip(of_holders) {
            match twist {
                0 => holder.requested = Some(1),
                1 => holder.changed_at = NOW,
                2 => (holder.open, holder.awaited) = (0, 1),
                3 => holder.succeeds = 1,
                4 => (holder.open, holder.yields) = (holder.open * 2 - 3, true),
                _ => {}
            }
        }
        for (instance, twist) in world.instances.iter_mut().zip(of_instances) {
            match twist {
                0 | 1 => instance.launched_at = at(-7200),
                2 => world.holders[0].members.push(instance.id.clone()),
                3 => drop(world.claims.insert(instance.id.clone(), Claim::Held { record: RecordId::new("unlisted") })),
                _ => {}
            }
        }
        world
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_read_changes_nothing_the_second_time_and_an_older_one_nothing_at_all(world in tangled(), later in 0..60i64) {
        let first = world.read(&Ledger::default(), 0);
        let second = world.read(&first, later);
        prop_assert_eq!(&world.read(&first, 0), &first);
        prop_assert_eq!(&world.read(&second, later), &second);
        prop_assert_eq!(&World { shortfall: 9, ..world }.read(&second, later - 1), &second);
    }

    #[test]
    fn rule_1_an_instance_fills_one_slot_at_most_and_keeps_it_and_is_nobodys_member(world in tangled()) {
        let (first, mut taken) = (world.read(&Ledger::default(), 0), BTreeSet::new());
        let later = world.read(&first, 15);
        for holder in &world.holders {
            let fills = |ledger: &Ledger| ledger.fills(&holder.id).map(|(id, ..)| id.clone()).collect::<BTreeSet<_>>();
            prop_assert!(fills(&first).is_subset(&fills(&later)));
            prop_assert!(fills(&later).len() as i32 <= holder.open.max(holder.awaited).max(0));
            for id in fills(&later) {
                prop_assert!(!world.claims.contains_key(&id) && !world.holders[0].members.contains(&id));
                prop_assert!(taken.insert(id));
            }
        }
    }

    #[test]
    fn rule_1_arrivals_go_by_zone_and_then_to_the_oldest_slot(world in plain(0..8)) {
        let ledger = world.read(&Ledger::default(), 0);
        let filled = |holder: &Holder| ledger.fills(&holder.id).count() as i32;
        prop_assert_eq!(world.holders.iter().map(filled).sum::<i32>(), world.open().min(world.instances.len() as i32));
        for needed in (0..3).map(zone) {
            let pinned = || world.holders.iter().filter(|it| it.zone.as_ref() == Some(&needed));
            let served = pinned().flat_map(|it| ledger.fills(&it.id)).filter(|(.., fill)| fill.zone == needed).count();
            let there = world.instances.iter().filter(|it| it.zone == needed).count();
            prop_assert_eq!(served as i32, pinned().map(|it| it.open).sum::<i32>().min(there as i32));
        }
        let free: Vec<_> = world.holders.iter().filter(|it| it.zone.is_none()).collect();
        let misplaced = world.holders.iter().any(|it| ledger.fills(&it.id).any(|(.., fill)| it.zone.as_ref().is_some_and(|zone| *zone != fill.zone)));
        prop_assert!(!misplaced || free.iter().all(|it| filled(it) == it.open));
        let alike: Vec<_> = free.iter().filter(|it| it.open == 1).map(|it| filled(it)).collect();
        prop_assert!(alike.is_sorted_by(|older, newer| older >= newer));
    }

    #[test]
    fn rule_1_an_older_instance_fills_no_slot_that_the_group_is_still_short_of(mut world in plain(1..8)) {
        world.instances.iter_mut().for_each(|it| it.launched_at = at(-7200));
        world.shortfall += world.open();
        let ledger = world.read(&Ledger::default(), 0);
        prop_assert!(world.instances.iter().all(|it| ledger.knows(&it.id)));
    }

    #[test]
    fn rule_2_one_read_places_every_instance_and_writes_none_off_that_a_call_in_doubt_may_have_launched(world in tangled()) {
        let ledger = world.read(&Ledger::default(), 0);
        prop_assert_eq!(ledger.unseen(&world.snapshot(0).group).count(), 0);
        let in_doubt = Holder { requested: Some(1), ..holder(0, 0, None) };
        let world = World { holders: vec![in_doubt], instances: vec![instance(9, 0, NOW)], shortfall: 0, ..world };
        let ledger = world.read(&ledger, 600);
        prop_assert!(ledger.arrival(&world.instances[0].id).is_some_and(|it| it.fills.is_none()));
    }

    #[test]
    fn rule_3_units_beyond_the_shortfall_are_cancelled_once_and_only_after_two_settled_reads(
        mut world in plain(0..1), steps in vec(1..15i64, 0..8),
    ) {
        let (beyond, mut second) = ((world.open() - world.shortfall).max(0), 0);
        let mut ledger = world.read(&Ledger::default(), 0);
        for step in steps.into_iter().chain([20]) {
            second += step;
            ledger = world.read(&ledger, second);
            prop_assert_eq!(world.cancelled(&ledger), if at(second) >= NOW + READ_LAG * 2 { beyond } else { 0 });
        }
        for holder in &mut world.holders {
            if let Some(SlotState::Cancelled(gap)) = ledger.state_of(&holder.id) {
                (holder.open, holder.changed_at) = (holder.open - gap.units, at(second));
            }
        }
        let ledger = [20, 40, 60].into_iter().fold(ledger, |ledger, later| world.read(&ledger, second + later));
        prop_assert_eq!(world.cancelled(&ledger), 0);
    }

    #[test]
    fn rule_3_a_read_that_shows_the_slots_or_a_call_under_way_ends_the_doubt(world in plain(0..1)) {
        let doubted = world.read(&Ledger::default(), 0);
        let shown = World { shortfall: world.open(), ..world.clone() }.read(&doubted, 10);
        prop_assert_eq!(world.cancelled(&world.read(&shown, 25)), 0);
        let mut calling = world.clone();
        calling.holders.iter_mut().for_each(|it| it.requested = Some(1));
        prop_assert_eq!(world.cancelled(&calling.read(&doubted, 600)), 0);
    }

    #[test]
    fn rules_4_and_5_the_slots_add_up_to_our_calls_and_a_closed_record_has_none_borrowed_or_lent(
        entries in vec((0..4, -3..4), 0..12), cancelled in any::<bool>(),
    ) {
        let snapshot = World { holders: vec![], instances: vec![], claims: BTreeMap::new(), shortfall: 0 }.snapshot(0);
        let mut record = Record::new(RecordId::new("record"), Reason::NothingLeft, &snapshot, 1, NOW);
        record.lower.push(Book::new(GroupName::new("on-demand"), 0, 1, NOW));
        let mut called = [0, 0];
        for (number, (kind, units)) in entries.into_iter().enumerate() {
            let book = record.book_mut(number % 2).unwrap();
            let before = book.changed_at;
            match kind {
                0 => book.write_off(units),
                1 => book.keep(TopUp::Room, units.abs()),
                _ => {
                    book.resized(units, NOW);
                    called[number % 2] += units;
                    prop_assert!(book.changed_at > before);
                }
            }
            prop_assert!(book.units(Origin::Borrowed).min(book.units(Origin::Lent)) == 0);
            prop_assert_eq!(book.ours(), called[number % 2]);
        }
        closing::close(&mut record, if cancelled { Outcome::Cancelled } else { Outcome::Closed }, Reason::NothingLeft, NOW);
        for (book, called) in record.books().zip(called) {
            prop_assert_eq!((book.units(Origin::Borrowed), book.units(Origin::Lent), book.ours()), (0, 0, called));
        }
    }
}

#[test]
fn a_heavy_arrival_takes_over_a_peers_raise_and_nobody_elses() {
    let raised = |number| Holder { borrowed: 1, ..holder(number, 1, None) };
    let cases = [
        ("a peer's raise", vec![raised(0), raised(1)], 0, 1),
        ("an operator's raise", vec![raised(0)], 0, 0),
        ("an operator's raise, with a peer's still open", vec![raised(0), raised(1)], 1, 0),
        ("a lost instance's slot", vec![raised(0), holder(1, 1, None)], 0, 0),
    ];
    for (filled, holders, shortfall, of_peers) in cases {
        let world = World { holders, instances: vec![instance(0, 0, NOW)], claims: BTreeMap::new(), shortfall };
        let mut snapshot = world.snapshot(0);
        snapshot.group.instances[0].weight = 2;
        snapshot.group.desired += 1;
        let World { holders, claims, instances, .. } = &world;
        let ledger =
            reconcile(&Ledger::default(), &Reading { snapshot: &snapshot, holders, claims, described: instances });
        let fills: Vec<_> = ledger.fills(&holders[0].id).map(|(.., fill)| (fill.of_others, fill.of_peers)).collect();
        assert_eq!(fills, [(1, of_peers)], "{filled}");
    }
}

#[test]
fn an_arrival_waits_for_the_call_of_a_record_that_succeeds_another_arrival() {
    for (requested, filled) in [(None, 1), (Some(1), 0)] {
        let holders = vec![holder(0, 1, None), Holder { succeeds: 1, requested, ..holder(1, 0, None) }];
        let world = World { holders, instances: vec![instance(0, 0, NOW)], claims: BTreeMap::new(), shortfall: 0 };
        let ledger = world.read(&Ledger::default(), 0);
        assert_eq!(ledger.fills(&world.holders[0].id).count(), filled);
        assert!(ledger.arrival(&world.instances[0].id).is_some());
    }
}

#[test]
fn a_record_needs_what_its_heavy_arrival_has_filled_for_others_too() {
    let world = World { holders: Vec::new(), instances: Vec::new(), claims: BTreeMap::new(), shortfall: 2 };
    let mut record = Record::new(RecordId::new("record"), Reason::NothingLeft, &world.snapshot(0), 1, NOW);
    let fill = Fill { holder: record.id.clone(), zone: zone(0), weight: 2, of_others: 1, of_peers: 0, excess: 0 };
    slots::adopt(&mut record, Member::new(instance(0, 0, NOW).id, 0, zone(0), 2, NOW), &fill, NOW);
    record.members.clear();
    assert_eq!((record.lacks(0), record.open_units(0)), (2, 2));
}

#[test]
fn a_successor_is_awaited_for_an_unlisted_instance_only_while_the_read_may_be_stale() {
    let world = World { holders: Vec::new(), instances: Vec::new(), claims: BTreeMap::new(), shortfall: 1 };
    let mut record = Record::new(RecordId::new("record"), Reason::NothingLeft, &world.snapshot(0), 1, NOW);
    let (role, notice) = (Role::Doomed, Some(Notice::new(NoticeKind::Recommendation, NOW)));
    record.members.push(Member { role, notice, ..Member::new(instance(0, 0, NOW).id, 0, zone(0), 1, NOW) });
    for (second, awaited) in [(5, 1), (60, 0)] {
        let mut snapshot = world.snapshot(second);
        snapshot.group.capacity_rebalance = true;
        assert_eq!(slots::holder(&record, &snapshot).unwrap().awaited, awaited);
    }
}
