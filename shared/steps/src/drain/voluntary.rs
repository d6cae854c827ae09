//! A slice with no deadline: workloads stay up, no work is lost, and every pod that is evicted lands.

use super::{balancers, moves, relatives, slice::Slice};
use crate::{
    ports::{PortError, PortResult},
    room::{self, Fitting},
    table::CONCURRENCY,
};
use bailiff_core::{
    cluster::{Eviction, Pod},
    drain::{
        cursor::DrainCursor,
        family::{Family, Relatives},
        holds,
        moves::Move,
        order,
        progress::Progress,
        state::Insistence,
        surge::Surged,
        turns::{self, Round, Tenant, View},
    },
    fit::Wave,
    ids::PodUid,
    reason::Reason,
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;

/// For the fit check's reads. It leaves time for the evictions within the function's timeout.
const CHECK_TIMEOUT: SignedDuration = SignedDuration::from_secs(15);

/// `None` if no pod is left to move, and all have landed.
pub async fn evict(slice: &Slice<'_>, cursor: &mut DrainCursor) -> PortResult<Option<Progress>> {
    let (ports, name) = (slice.ports, &slice.node.name);
    let (now, listed) = (ports.clock.now(), ports.pods.on_node(name).await?);
    if let Some(hold) = holds::first(slice.node, &listed, now).filter(|_| slice.insistence == Insistence::None) {
        return Ok(Some(Progress::Held(hold)));
    }
    cursor.returners = cursor.evictions.returners(&listed, cursor.cordoned_at);
    if let Some(pod) = cursor.returners.holder(&listed) {
        return Ok(Some(Progress::Forbidden(Reason::ComesBack { node: name.to_string(), pod: pod.id.to_string() })));
    }
    let mut pods = listed.clone();
    cursor.returners.take_out(&mut pods);
    let leaving = slice.leaving(&pods, cursor);
    cursor.empty_at.take_if(|_| leaving.is_some());
    if slice.settings.cordon_only {
        return Ok(leaving);
    }

    let left: Vec<&Pod> = order::remaining(&pods, now).filter(|pod| pod.deleted_by.is_none()).collect();
    let course = &mut cursor.course;
    course.wave.retain(|uid| left.iter().any(|pod| pod.id.uid == *uid && Surged::of(pod).is_none()));
    let in_view = |pod: &&Pod| course.wave.is_empty() || course.wave.contains(&pod.id.uid) || Surged::of(pod).is_some();
    let judged: Vec<&Pod> = left.iter().copied().filter(in_view).collect();
    if course.doubtful.is_none() {
        course.refused = dry_run(slice, &left).await?;
    }
    let stored = moves::read(ports, &cursor.instance, name).await?;
    let families =
        judged.iter().filter_map(|pod| Family::of(pod)).chain(stored.moves.iter().map(|it| it.family.clone()));
    let mut relatives = relatives::read(ports, families.collect()).await?;
    relatives.cordoned_for = now.duration_since(cursor.cordoned_at.unwrap_or(now));
    let moves = if stored.moves.is_empty() {
        stored
    } else {
        moves::observe(ports, &cursor.instance, name, &listed, &relatives, true).await?
    };
    // The pods of a node that is down are no better off where they are.
    let minds_room = !slice.overridden && slice.node.ready_since.is_some();
    let landing = moves.landing(now).filter(|_| minds_room);
    if minds_room && landing.is_none() && leaving.is_none() {
        return stranded(slice, &moves.awaiting_its_end(&relatives)).await;
    }
    if matches!(landing, Some(Progress::Forbidden(_))) || leaving.is_none() {
        return Ok(landing);
    }

    let balancing = balancers::balancing(slice, cursor, &pods).await?;
    let locals = balancers::locals(slice, &balancing, &pods).await?;
    relatives::read_nodes(ports, &mut relatives, name, &Vec::from_iter(locals.iter().map(|it| it.pods.as_slice())))
        .await?;
    let refused = |pod: &Pod| cursor.course.refused.contains(&pod.id.uid);
    let view =
        View { on_node: &listed, relatives: &relatives, moves: &moves, balancing: &balancing, locals: &locals, now };
    let surgeable = judged.iter().copied().filter(|pod| view.may_surge(pod, refused(pod))).collect();
    relatives::read_controllers(ports, &mut relatives, surgeable).await?;
    relatives::read_sizes(ports, &mut relatives).await?;
    let view =
        View { on_node: &listed, relatives: &relatives, moves: &moves, balancing: &balancing, locals: &locals, now };
    let deregistered = balancing.ends_at(slice.node);
    let is_target = deregistered.is_none_or(|at| now < at);
    let tenant =
        |pod| Tenant { pod, way: view.way(pod, refused(pod)), balanced: is_target && view.is_balanced(pod, &judged) };
    let mut tenants: Vec<_> = judged.iter().copied().map(tenant).collect();

    let (course, may_begin) = (&mut cursor.course, landing.is_none());
    let doubtful = turns::doubtful(course, &view, &tenants);
    let is_new = course.wave.is_empty() && may_begin && turns::is_due_for_a_wave(&tenants);
    if is_new {
        match next_wave(slice, &tenants, minds_room).await? {
            Ok(wave) => turns::begin(course, wave, &doubtful),
            Err(no_fit) => return Ok(Some(Progress::Forbidden(no_fit))),
        }
    }
    turns::keep_those_due(course, &mut tenants, is_new);
    if doubtful.is_empty() && view.dependants().next().is_none() {
        balancers::exclude(slice, cursor).await;
    }
    let mut round = turns::round(&tenants, name.as_str());
    if minds_room && moves.has_unscheduled() {
        round.surge.clear();
        round.evict.retain(|pod| Surged::of(pod).is_some());
    }
    let in_balancers = tenants.iter().find(|it| it.balanced).map(|it| match deregistered {
        Some(until) => Progress::Waiting(Reason::Deregistering { node: name.to_string(), until }),
        None => {
            let (why, warms_up) = (
                Reason::OnlyTarget { node: name.to_string(), pod: it.pod.id.to_string() },
                locals.iter().all(|it| it.serves_elsewhere(&relatives)),
            );
            if warms_up { Progress::Waiting(why) } else { Progress::Starting(why) }
        }
    });
    Ok(act(slice, cursor, &pods, &relatives, round, now).await?.or(in_balancers).or(leaving))
}

/// The pods that the API server would not evict now.
async fn dry_run(slice: &Slice<'_>, pods: &[&Pod]) -> PortResult<BTreeSet<PodUid>> {
    let ask = async |pod: &&Pod| {
        let answer = slice.ports.pods.try_evict(&pod.id).await?;
        Ok(matches!(answer, Eviction::Refused(_)).then(|| pod.id.uid.clone()))
    };
    stream::iter(pods).map(ask).buffer_unordered(CONCURRENCY).try_filter_map(async |it| Ok(it)).try_collect().await
}

/// The fit check of all that is left, on the cluster as it is now.
async fn next_wave(slice: &Slice<'_>, tenants: &[Tenant<'_>], minds_room: bool) -> PortResult<Result<Wave, Reason>> {
    if !minds_room {
        return Ok(Ok(turns::everyone(tenants)));
    }
    let Fitting { mut room, mut movers } = survey(slice, &[]).await?;
    movers.retain_mut(|mover| {
        let tenant = tenants.iter().find(|it| it.pod.id == mover.pod.id);
        mover.last = tenant.is_some_and(Tenant::goes_last);
        tenant.is_some()
    });
    let (waves, fits) = room.plan(&movers);
    Ok(fits.map(|()| waves.into_iter().next().unwrap_or_else(|| turns::everyone(tenants))))
}

/// Pods that land only once the node is gone may have lost their place since they were evicted.
async fn stranded(slice: &Slice<'_>, waiting: &[Pod]) -> PortResult<Option<Progress>> {
    if waiting.is_empty() {
        return Ok(None);
    }
    let Fitting { mut room, mut movers } = survey(slice, waiting).await?;
    movers.retain(|mover| waiting.iter().any(|pod| pod.id == mover.pod.id));
    Ok(room.plan(&movers).1.err().map(Progress::Forbidden))
}

async fn survey(slice: &Slice<'_>, more: &[Pod]) -> PortResult<Fitting> {
    let (ports, leaving) = (slice.ports, [slice.node.name.clone()].into());
    let read = async { room::survey_with(ports, ports.nodes.list().await?, &leaving, more).await };
    room::within(ports, CHECK_TIMEOUT, read).await
}

/// Stores what it is about to do, and does it.
async fn act(
    slice: &Slice<'_>,
    cursor: &mut DrainCursor,
    pods: &[Pod],
    relatives: &Relatives,
    round: Round<'_>,
    listed_at: Timestamp,
) -> PortResult<Option<Progress>> {
    let (ports, instance, name, now) =
        (slice.ports, cursor.instance.clone(), &slice.node.name, slice.ports.clock.now());
    let late = cursor.course.late;
    let going: Vec<Pod> =
        pods.iter().filter(|pod| pod.deleted_by.is_some() || round.evict.contains(pod)).cloned().collect();
    let removals = order::removals(&going, None, now);
    let evictions = going.iter().filter(|pod| removals.iter().any(|it| it.pod == pod.id)).map(|pod| (pod, false));
    let all = round.surge.iter().map(|pod| (*pod, true)).chain(evictions);
    let intended: Vec<_> = all.filter_map(|(pod, surges)| Move::of(pod, surges, late && !surges, listed_at)).collect();
    if !intended.is_empty() {
        moves::update(ports, &instance, name, |moves| moves.intend(&intended)).await?;
    }
    cursor.course.surges |= !round.surge.is_empty() || pods.iter().any(|pod| Surged::of(pod).is_some());
    let handovers = round.surge.iter().filter_map(|pod| relatives.controllers.get(&Family::of(pod)?)?.surge(pod, now));
    let surge = async |handover| match ports.pods.hand_over(&handover).await {
        // The next slice has the pod as it is now.
        Err(PortError::Conflict) => Ok(()),
        answer => answer,
    };
    stream::iter(handovers).map(surge).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    let removed = slice.remove_due(pods, removals, cursor).await;
    let left: Vec<_> = intended.into_iter().filter(|it| removed.evicted.iter().any(|pod| pod.id == it.pod)).collect();
    if left.is_empty() {
        return Ok(removed.refused.or(round.wait));
    }
    moves::update(ports, &instance, name, |moves| moves.note_evicted(&left, now)).await?;
    // An eviction is progress, whatever still waits, unless it is of a pod that has come since the cordon.
    let is_progress =
        removed.evicted.iter().any(|pod| pod.started_at.is_some() && pod.started_at <= cursor.cordoned_at);
    Ok(removed.refused.or(round.wait).map(|it| it.reason().filter(|_| is_progress).map_or(it, Progress::Waiting)))
}
