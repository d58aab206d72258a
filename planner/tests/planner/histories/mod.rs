//! Random histories of one pool. Each step of the real loop is judged by the rules, and in the end the pool must
//! converge and stay put. A history that fails is shrunk before it is shown.

mod controls;
mod events;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use capvmss_api::DeletePolicy;
use capvmss_api::market::Priority;
use capvmss_planner::pool::{Kind, Step};
use controls::Control;
use events::{Event, heal};
use poolsim::{BROKEN, KINDS, World};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::returns::placement;

const DAY: Duration = Duration::from_hours(24);

#[test]
fn random_histories_keep_every_rule_and_converge() {
    play_all(0..5_000, History::random);
}

#[test]
fn over_months_nothing_is_replaced_outside_the_gate_and_all_that_is_due_once_it_opens() {
    play_all(0..30, History::random_months);
}

/// Each has found a fault that takes a chain of chances to show.
#[test]
fn the_histories_that_have_found_rare_faults_keep_every_rule() {
    for seed in [237_989, 256_273, 387_478, 389_627, 414_502, 635_843] {
        play_all(seed..seed + 1, History::random);
    }
}

#[test]
#[ignore = "run by `make soak`"]
fn soak_a_million_histories() {
    // `SEEDS=7..8` plays only that history again.
    let chosen = std::env::var("SEEDS").map_or(0..u64::MAX, |range| {
        let (start, end) = range.split_once("..").unwrap();
        start.parse().unwrap()..end.parse().unwrap()
    });
    play_all(chosen.start..chosen.end.min(500), History::random_months);
    play_all(chosen.start..chosen.end.min(999_500), History::random);
}

#[derive(Clone, Debug, PartialEq)]
struct History {
    seed: u64,
    kind: Kind,
    replicas: u32,
    /// `maxSurge` and `maxUnavailable`.
    limits: (u32, u32),
    policy: DeletePolicy,
    zones: usize,
    traits: Vec<Trait>,
    /// Each with the seconds that pass before it.
    events: Vec<(u64, Event)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trait {
    ScaledOutside,
    ReusesIds,
    ReadsLag,
    CacheLags,
    CountsAttachedVms,
    HasIdentity,
    Spot,
    /// Of a spot pool.
    FallsBackOnRegular,
    Returns,
    Reserved,
    /// Idle time is skipped, and the pool is compared with Azure only a few times a day.
    LastsMonths,
}

fn play_all(seeds: Range<u64>, random: fn(u64) -> History) {
    let (next, [steps, made, removed]) = (AtomicU64::new(seeds.start), [0; 3].map(AtomicU64::new));
    let failures = Mutex::new(BTreeMap::new());
    let play_some = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|it| *it < seeds.end) {
            let history = random(seed);
            let world = history.play();
            if let Some(rule) = world.broken_rule {
                println!("seed {seed} breaks the rule that {rule}");
                failures.lock().unwrap().entry(rule).or_insert((0, history)).0 += 1;
            }
            steps.fetch_add(world.steps.len() as u64, Ordering::Relaxed);
            made.fetch_add(world.azure.made.into(), Ordering::Relaxed);
            removed.fetch_add(world.azure.removed.into(), Ordering::Relaxed);
        }
    };
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(play_some)));
    let describe = |(rule, (count, history)): (String, (u32, History))| {
        let short = history.shrink(&rule);
        format!("{count} histories break the rule that {rule}, such as\n{short:?}\n{}\n", short.play().describe())
    };
    let report: String = failures.into_inner().unwrap().into_iter().map(describe).collect();
    let [steps, made, removed] = [steps, made, removed].map(AtomicU64::into_inner);
    let histories = seeds.count() as u64;
    println!("{histories} histories: {steps} steps judged, {made} VMs made, {removed} deleted");
    assert!(report.is_empty(), "{report}");
    assert!(histories < 30 || (made > 4 * histories && removed > 2 * histories), "too little has happened");
}

impl History {
    fn random(seed: u64) -> Self {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let kind = pick(rng, &KINDS);
        // In a calm history the user alone acts, and so the provider has no excuse to wait.
        let is_calm = rng.random_bool(0.2);
        let traits = [
            (Trait::ScaledOutside, kind != Kind::Placed, 0.3),
            (Trait::ReusesIds, kind == Kind::Uniform, 0.5),
            (Trait::ReadsLag, !is_calm, 0.4),
            (Trait::CacheLags, true, 0.3),
            (Trait::CountsAttachedVms, kind == Kind::Flexible, 0.5),
            (Trait::Spot, kind == Kind::Placed, 0.5),
            (Trait::FallsBackOnRegular, kind == Kind::Placed, 0.5),
            (Trait::Returns, kind == Kind::Placed, 0.6),
            (Trait::Reserved, kind == Kind::Placed, 0.3),
        ];
        let mut traits: Vec<Trait> = traits.iter().filter(|it| it.1 && rng.random_bool(it.2)).map(|it| it.0).collect();
        traits.extend((kind != Kind::Placed && seed.is_multiple_of(3)).then_some(Trait::HasIdentity));
        let limits = [(1, 0), (2, 0), (1, 1), (3, 2), (0, 1), (0, 2)];
        let limits = pick(rng, &limits[..if traits.contains(&Trait::ScaledOutside) { 4 } else { 6 }]);
        let policy = pick(rng, &[DeletePolicy::Oldest, DeletePolicy::Newest, DeletePolicy::Random]);
        let (replicas, zones) = (rng.random_range(0..6), rng.random_range(0..4));
        let event = |rng: &mut SmallRng| {
            let longest = pick(rng, &[10, 60, 60, 200, 200, 600]);
            (rng.random_range(0..longest), Event::random(rng, is_calm))
        };
        let events = (0..rng.random_range(1..14)).map(|_| event(rng)).collect();
        Self { seed, kind, replicas, limits, policy, zones, traits, events }
    }

    /// A pool with a calendar and an age limit, whose troubles are brief.
    fn random_months(seed: u64) -> Self {
        let (mut history, rng) = (Self::random(seed), &mut SmallRng::seed_from_u64(!seed));
        let is_calm = rng.random_bool(0.6);
        // A pool that is scaled outside is listed twice a minute, and so has no idle time to skip.
        history.traits.retain(|it| *it != Trait::ScaledOutside && (!is_calm || *it != Trait::ReadsLag));
        history.traits.push(Trait::LastsMonths);
        history.replicas += 1;
        let start = [Control::Calendar(rng.random_range(0..3)), Control::MaxAge(Some(rng.random_range(5..30) * DAY))];
        history.events = start.map(|control| (0, Event::Control(control))).into();
        for _ in 0..rng.random_range(20..40) {
            let longest = pick(rng, &[300, 3600, 12 * DAY.as_secs(), 12 * DAY.as_secs()]);
            let event = match Event::random(rng, is_calm) {
                Event::DeletePool | Event::Roll(BROKEN) => continue,
                event if !matches!(event, Event::Control(_)) && rng.random_bool(0.5) => event,
                _ => Event::Control(Control::random(rng, 10 * DAY)),
            };
            history.events.extend([(rng.random_range(0..longest), event), (rng.random_range(0..600), Event::Heal)]);
        }
        history
    }

    fn play(&self) -> World {
        let mut world = World::new(self.kind, self.replicas, self.limits.0, self.limits.1, self.seed);
        let has = |wanted| self.traits.contains(&wanted);
        (world.spec.scaled_outside, world.spec.delete_policy) = (has(Trait::ScaledOutside), self.policy);
        (world.azure.reuses_ids, world.azure.reads_lag) = (has(Trait::ReusesIds), has(Trait::ReadsLag));
        (world.azure.counts_attached, world.capi.cache_lags) = (has(Trait::CountsAttachedVms), has(Trait::CacheLags));
        world.is_calm = !has(Trait::ReadsLag);
        world.role = has(Trait::HasIdentity).then_some("contributor");
        world.zones.truncate(self.zones);
        (world.market.is_spot, world.market.has_group) = (has(Trait::Spot), has(Trait::Reserved));
        world.azure.reserved = vec![("medium", world.zones.first().copied(), 2)];
        world.market.placement = placement(json!({
            "spotFallback": has(Trait::FallsBackOnRegular).then_some("Regular"),
            "return": has(Trait::Returns).then(|| json!({"policy": "WhenAvailable", "after": "2m"})),
        }));
        if has(Trait::LastsMonths) {
            world.spec.timeouts.resync = DAY / 4;
        }
        for (seconds, event) in &self.events {
            match Duration::from_secs(*seconds) {
                time if has(Trait::LastsMonths) => world.live(time),
                time => _ = world.advance(time, |_| false),
            }
            event.happen(&mut world);
        }
        world.advance(Duration::from_mins(3), |_| false);

        heal(&mut world);
        controls::lift_holds(&mut world);
        if has(Trait::LastsMonths) {
            world.live(15 * DAY);
        }
        let can_return = has(Trait::LastsMonths) && has(Trait::Returns) && self.limits.0 > 0;
        let has_returned = !can_return || world.plan.fallbacks == Some(0) || !world.is_settled();
        world.market.placement.return_ = None;
        controls::drop_schedule(&mut world);
        world.spec.timeouts.resync = Duration::from_mins(10);
        // Azure is compared with the pool at least once after the last event.
        let heeded = world.now + Duration::from_mins(12);
        let has_converged = world.advance(Duration::from_hours(8), |world| world.now > heeded && world.is_settled());
        let steps = world.steps.len();
        world.restart();
        world.advance(Duration::from_mins(16), |_| false);
        let has_moved = world.steps[steps..].iter().any(|(_, step)| !matches!(step, Step::Sweep(_)));
        let last_rules = [
            (has_converged, "the pool converges"),
            (has_returned, "the pool returns from its fallbacks"),
            (has_regular_share(&world), "a spot pool has its regular share"),
            (!has_moved, "a settled pool stays put, also after a restart"),
            (world.azure.nics.len() <= world.azure.vms.len(), "no NIC is left behind"),
        ];
        world.broken_rule = world.broken_rule.or(last_rules.iter().find(|it| !it.0).map(|it| it.1.to_owned()));
        world
    }

    /// Takes away one thing after another, for as long as the same rule breaks.
    fn shrink(mut self, rule: &str) -> Self {
        while let Some(simpler) =
            self.simpler().find(|it| *it != self && it.play().broken_rule.as_deref() == Some(rule))
        {
            self = simpler;
        }
        self
    }

    fn simpler(&self) -> impl Iterator<Item = Self> + use<> {
        let with = |change: &dyn Fn(&mut Self)| {
            let mut changed = self.clone();
            change(&mut changed);
            changed
        };
        let mut all = Vec::new();
        for index in 0..self.events.len() {
            all.push(with(&|it| {
                let (seconds, _) = it.events.remove(index);
                it.events.iter_mut().skip(index).take(1).for_each(|next| next.0 += seconds);
            }));
            all.push(with(&|it| _ = it.events.remove(index)));
        }
        all.extend((0..self.traits.len()).map(|index| with(&|it| _ = it.traits.remove(index))));
        all.extend([with(&|it| it.replicas = it.replicas.saturating_sub(1)), with(&|it| it.zones = 0)]);
        all.extend((0..self.events.len()).map(|index| with(&|it| it.events[index].0 /= 2)));
        all.into_iter()
    }
}

fn has_regular_share(world: &World) -> bool {
    let regular = world.staying().filter(|vm| vm.priority == Priority::Regular).count() as u32;
    regular >= world.market.placement.regular_among(world.replicas())
}

fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}
