//! ReplaceParkedNodes. Spot Guard does the launching and the terminating, so its books and promises apply.

use crate::{
    control::Rules,
    gates::{ledger, members},
    ports::{PortError, PortResult, Ports},
    retiring::{self, Need},
    room::{self, Fitting},
    table,
};
use bailiff_core::{
    budget::{Budgets, Stage},
    cluster::{Node, Pod},
    config::{Config, Mode, Purpose},
    drain::{holds, order},
    fit,
    fleet::Group,
    ids::{CellId, GroupName, InstanceId, NodeName},
    reason::Reason,
    replacement::record::Record,
    shredder::{
        marks::Change,
        pass::Parking,
        succession::{self, Vacancy},
        why::Why,
    },
    store::OPEN,
};
use jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeMap, fmt};

/// A pod that has had no node for this long is not just waiting for the scheduler to get to it.
const UNSCHEDULABLE: SignedDuration = SignedDuration::from_secs(30);

pub struct Retirement {
    pub node: NodeName,
    instance: InstanceId,
    expires_at: Timestamp,
    need: Need,
    /// Why a replacement has to come first, if one has to.
    no_room: Option<Why>,
}

impl fmt::Display for Retirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.no_room {
            Some(why) => write!(f, "node {} gets a replacement first: {why}", self.node),
            None => write!(f, "node {} is empty, and is to be terminated", self.node),
        }
    }
}

impl Retirement {
    pub async fn ask(&self, ports: Ports<'_>) -> PortResult<()> {
        self.need.ask(ports, &self.instance, self.expires_at).await
    }
}

/// The open records, and the ids of those that can't be read.
#[derive(Default)]
pub struct Open {
    pub records: Vec<Record>,
    unreadable: Vec<(String, PortError)>,
}

impl Open {
    pub async fn read(ports: Ports<'_>) -> PortResult<Self> {
        let mut open = Self::default();
        for item in ports.store.query(OPEN).await? {
            let id = item.key.sk.clone();
            match table::typed::<Record>(item) {
                Ok(read) => open.records.push(read.value),
                Err(error) => open.unreadable.push((id, error)),
            }
        }
        Ok(open)
    }

    /// A record's id begins with its lost instance's. One that can't be read may still be waiting for a replacement.
    fn doubt_about(&self, instance: &InstanceId) -> Option<Why> {
        let (_, error) = self.unreadable.iter().find(|(id, _)| id.starts_with(instance.as_str()))?;
        Some(Why::Held(Reason::unknown("its record", error)))
    }
}

/// Without ReplaceParkedNodes, an isolation may still be replacing a parked node, whose pods then wait for that.
pub async fn await_isolations(ports: Ports<'_>, nodes: &[Node], parkings: &mut [Parking]) {
    if parkings.is_empty() {
        return;
    }
    let open = match Open::read(ports).await {
        Ok(open) => open,
        Err(error) => return hold_all(parkings, error),
    };
    for parking in parkings {
        let Some(instance) = parking.node.instance() else { continue };
        parking.hold = parking.hold.take().or_else(|| open.doubt_about(&instance));
        let holder = retiring::holder(&open.records, &instance);
        if let Some((record, _)) = holder.filter(|(record, it)| it.is_parked() && !retiring::is_covered(record, nodes))
        {
            parking.hold.get_or_insert(Why::AwaitingReplacement(record.status.reason.to_string()));
        }
    }
}

fn hold_all(parkings: &mut [Parking], error: PortError) {
    let why = Why::Held(Reason::unknown("whether a replacement is needed", error));
    parkings.iter_mut().for_each(|parking| parking.hold = Some(why.clone()));
}

/// Holds the lots that have to wait, and says what to ask of Spot Guard.
pub async fn review(
    ports: Ports<'_>,
    config: &Config,
    rules: Rules<'_>,
    open: PortResult<Open>,
    nodes: Vec<Node>,
    parkings: &mut [Parking],
    now: Timestamp,
) -> Vec<Retirement> {
    if parkings.is_empty() {
        return Vec::new();
    }
    let reviewed = async {
        let (open, all) = (open?, ports.fleet.groups(ports.cluster).await?);
        let groups: Vec<_> = all.iter().filter(|it| config.spot_for(&it.name).mode == Mode::Enforce).cloned().collect();
        let (vacancies, going_first) = (succession::vacancies(&open.records, &nodes), BTreeMap::new());
        let review = Review { ports, rules, now, open: &open, vacancies, going_first, stranded: None };
        let asked = review.run(&groups, nodes, parkings).await?;
        Ok(within_budgets(Budgets::new(&config.budgets, &all, &open.records, now), asked, parkings))
    };
    reviewed.await.unwrap_or_else(|error| {
        hold_all(parkings, error);
        Vec::new()
    })
}

/// Leaves out the new requests that a budget holds, and has their nodes' pods wait with them.
fn within_budgets(mut budgets: Budgets<'_>, mut asked: Vec<Retirement>, parkings: &mut [Parking]) -> Vec<Retirement> {
    asked.retain(|it| {
        let claim = budgets.claim(&it.instance, it.node.to_string(), Purpose::Parking, Stage::Preparing);
        let is_new = matches!(it.need, Need::Replacement | Need::Termination);
        let Some(refusal) = budgets.refusal(&claim).filter(|_| is_new) else {
            budgets.holders.extend(is_new.then_some(claim));
            return true;
        };
        if let Some(parking) = parkings.iter_mut().find(|parking| parking.node.name == it.node) {
            parking.hold = Some(Why::Held(refusal.reason()));
        }
        false
    });
    asked
}

struct Review<'a> {
    ports: Ports<'a>,
    rules: Rules<'a>,
    now: Timestamp,
    open: &'a Open,
    vacancies: Vec<Vacancy<'a>>,
    /// The node of each group that this pass hands over to be terminated before its successor is launched.
    going_first: BTreeMap<GroupName, NodeName>,
    /// For each cell with a member that finds no node, that member. Read when it is first needed.
    stranded: Option<BTreeMap<CellId, String>>,
}

impl Review<'_> {
    async fn run(
        mut self,
        groups: &[Group],
        nodes: Vec<Node>,
        parkings: &mut [Parking],
    ) -> PortResult<Vec<Retirement>> {
        let leaving = parkings.iter().map(|parking| parking.node.name.clone()).collect();
        let (mut retirements, mut covered, mut undecided) = (Vec::new(), Vec::new(), Vec::new());
        for parking in parkings {
            let (Ok(period), Ok(pods), Some(instance)) = (&parking.period, &parking.pods, parking.node.instance())
            else {
                continue;
            };
            let Some(group) = groups.iter().find(|group| group.live().any(|listed| listed.id == instance)) else {
                continue;
            };
            if let Some(doubt) = self.open.doubt_about(&instance) {
                parking.hold = Some(doubt);
                continue;
            }
            let (node, expires_at, id) = (parking.node.name.clone(), period.expires_at, instance.clone());
            let retirement = move |need, no_room| Retirement { node, instance: id, expires_at, need, no_room };
            let is_empty = order::is_empty(pods, self.now);
            match retiring::holder(&self.open.records, &instance) {
                // A pod may yet be bound to a node that this very pass cordons.
                _ if is_empty && (parking.change != Change::Complete || !parking.node.unschedulable) => {}
                _ if is_empty => {
                    let asked = self.empty_node(parking, group, &instance).await?;
                    retirements.extend(asked.map(|(need, no_room)| retirement(need, no_room)));
                }
                Some((record, _)) if retiring::is_covered(record, &nodes) => covered.push(parking.node.name.clone()),
                Some((record, _)) => {
                    parking.hold.get_or_insert(Why::AwaitingReplacement(record.status.reason.to_string()));
                }
                None => undecided.push((parking, retirement)),
            }
        }
        if undecided.is_empty() {
            return Ok(retirements);
        }
        let Fitting { mut room, mut movers } = room::survey(self.ports, nodes, &leaving).await?;
        let mut movers_of =
            |node: &NodeName| movers.extract_if(.., |it| it.pod.node.as_ref() == Some(node)).collect::<Vec<_>>();
        // The room on a replacement is first of all for the node that it replaces.
        covered.iter().for_each(|node| drop(room.place(&movers_of(node))));
        for (parking, retirement) in undecided {
            let movers = movers_of(&parking.node.name);
            if let Err(why) =
                room.place(&movers).and_then(|waves| fit::land_at_once(&waves, &movers)).map_err(Why::Held)
            {
                parking.hold.get_or_insert(Why::AwaitingReplacement(why.to_string()));
                retirements.push(retirement(Need::Replacement, Some(why)));
            }
        }
        Ok(retirements)
    }

    /// Notes on the lot what it waits for. Returns what to ask for, and why a replacement comes first if it does.
    async fn empty_node(
        &mut self,
        parking: &mut Parking,
        group: &Group,
        instance: &InstanceId,
    ) -> PortResult<Option<(Need, Option<Why>)>> {
        let holder = retiring::holder(&self.open.records, instance);
        // A juror is kept until its member serves again, and its group would launch a node for that only afterwards.
        if holder.is_none_or(|(_, member)| member.is_emptied())
            && let Some(pod) = self.stranded_member(instance).await?
        {
            let why = Why::Stranded { pod };
            parking.hold.get_or_insert(Why::AwaitingReplacement(why.to_string()));
            let need = holder.map_or(Need::Replacement, |(record, _)| Need::Reordering(Box::new(record.clone())));
            return Ok(Some((need, Some(why))));
        }
        match holder {
            Some((record, _)) => drop(parking.hold.get_or_insert(Why::Retiring(record.status.reason.to_string()))),
            None => {
                parking.hold = parking.hold.take().or_else(|| self.obstacle(&parking.node, group, instance));
                if parking.hold.is_some() {
                    return Ok(None);
                }
                self.going_first.insert(group.name.clone(), parking.node.name.clone());
            }
        }
        Ok(Need::of_an_empty_node(holder).map(|need| (need, None)))
    }

    /// A node that Spot Guard would keep is not handed over, since it would take the turn of the rest of its group.
    fn obstacle(&self, node: &Node, group: &Group, instance: &InstanceId) -> Option<Why> {
        let protected = group.listed(instance).is_some_and(|listed| listed.protected);
        let kept = protected.then(|| Reason::ScaleInProtected { instance: instance.clone() });
        // One that was launched for a node that still runs is no loss, and may hold the room that a vacancy needs.
        let is_extra = |it: &Record| it.member(instance).is_some() && it.leaving().next().is_some();
        let vacancy = self.vacancies.iter().find(|it| it.0.tier_of(&group.name).is_some());
        let vacancy = vacancy.filter(|_| !self.open.records.iter().any(is_extra));
        let ahead =
            |node: &NodeName| Why::AwaitingSuccessor { node: node.to_string(), progress: "it goes next".into() };
        (kept.or_else(|| holds::of_node(node).map(|hold| hold.reason())).map(Why::Held))
            .or_else(|| vacancy.map(Vacancy::why))
            .or_else(|| self.going_first.get(&group.name).map(ahead))
    }

    /// A pod with no node, of an enforced cell of which the instance is a juror.
    async fn stranded_member(&mut self, instance: &InstanceId) -> PortResult<Option<String>> {
        if !self.rules.in_use {
            return Ok(None);
        }
        let mut cells = ledger::row(self.ports, instance).await?.0.cells;
        cells.retain(|cell, _| self.rules.settings.enforces(cell));
        if self.stranded.is_none() && !cells.is_empty() {
            let mut pending = Vec::new();
            let is_stranded =
                |pod: &Pod| pod.node.is_none() && pod.created_at.is_none_or(|at| self.now >= at + UNSCHEDULABLE);
            self.ports.pods.each(&mut |pod| pending.extend(Some(pod).filter(is_stranded))).await?;
            let members = members::among(self.ports, self.rules, &pending).await?;
            let by_cell = members.iter().flat_map(|it| it.cells.iter().map(|cell| (cell.clone(), it.pod.to_string())));
            self.stranded = Some(by_cell.collect());
        }
        Ok(cells.keys().find_map(|cell| self.stranded.as_ref()?.get(cell)).cloned())
    }
}
