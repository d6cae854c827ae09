//! The configuration and the pause, as a step finds them.

use crate::{
    ports::{PortError, PortResult, Ports, StepError, Store},
    table::{self, TRIES},
};
use bailiff_core::{
    config::{AgentSettings, CellSettings, Config, Mode, SpotSettings},
    drain::cursor::Source,
    gate::{Gate, Pause, Urgency},
    ids::GroupName,
    reason::Reason,
    store::{Key, StoredConfig, Write},
    text,
};
use jiff::{SignedDuration, Timestamp};
use std::{cell::RefCell, rc::Rc};

/// How long a warning waits for the table or the parameter before it goes by the defaults.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// A second try at the parameter is made only if the first failed this quickly.
const QUICKLY: SignedDuration = SignedDuration::from_secs(3);

thread_local! {
    /// The last document parsed. A warm function sees the same one for weeks.
    static PARSED: RefCell<Option<(String, Control)>> = const { RefCell::new(None) };
}

#[derive(Clone, PartialEq)]
pub struct Control {
    config: Rc<Config>,
    pause: Option<Pause>,
    cells_in_use: bool,
    agents_in_use: bool,
}

impl Control {
    /// Until the sweeper has made the table's first copy of the document, the parameter itself counts.
    pub async fn read(ports: Ports<'_>) -> PortResult<Self> {
        let (mut stored, mut pause, mut cells_in_use, mut agents_in_use) = (None, None, false, false);
        for item in ports.store.query(Key::CONTROL).await? {
            cells_in_use |= item.key == Key::cells_in_use();
            agents_in_use |= item.key == Key::agents_in_use();
            if item.key == Key::config() {
                stored = table::typed::<StoredConfig>(item).ok();
            } else if item.key == Key::pause() {
                pause = Some(table::typed::<Pause>(item).map_or_else(fault, |read| read.value));
            }
        }
        let parsed = match stored {
            Some(stored) => Self::of(&stored.value.text),
            None => Self::without_table(ports).await?,
        };
        let pause = match (pause, parsed.pause) {
            (Some(pause), Some(Pause { fault, .. })) => Some(Pause { fault, ..pause }),
            (pause, fault) => pause.or(fault),
        };
        Ok(Self { config: parsed.config, pause, cells_in_use, agents_in_use })
    }

    /// Enough for forced work, which no pause stops.
    pub async fn without_table(ports: Ports<'_>) -> PortResult<Self> {
        Ok(Self::of(&ports.config.read().await?.map(|stored| stored.text).unwrap_or_default()))
    }

    /// For a warning that can't read the table. Its node dies whatever the mode, so not even that has to be known.
    pub async fn for_a_warning(ports: Ports<'_>, warned_at: Timestamp) -> PortResult<(Self, Source)> {
        let began = ports.clock.now();
        let mut read = Self::without_table(ports).await;
        if read.is_err() && ports.clock.now() < began + QUICKLY {
            read = Self::without_table(ports).await;
        }
        match read {
            Ok(control) => Ok((control, Source::Parameter)),
            Err(_) if ports.clock.now() >= warned_at + PATIENCE => Ok((Self::blind(false), Source::Defaults)),
            Err(error) => Err(error),
        }
    }

    /// For a forced drain that can read nothing. It keeps the one setting that a default must not override.
    pub fn blind(cordon_only: bool) -> Self {
        let spot = SpotSettings { cordon_only, ..SpotSettings::default() };
        Self::unaware(Config { spot, ..Config::default() }, None)
    }

    /// With no word from the table, any instance may be a juror and any pod an advertised member.
    fn unaware(config: Config, pause: Option<Pause>) -> Self {
        Self { config: Rc::new(config), pause, cells_in_use: true, agents_in_use: true }
    }

    /// What can be read of a faulty document counts for work with a deadline, and the fault stops any other.
    fn of(text: &str) -> Self {
        PARSED.with_borrow_mut(|parsed| {
            if let Some((_, control)) = parsed.as_ref().filter(|(known, _)| known == text) {
                return control.clone();
            }
            let control = match Config::parse(text) {
                Ok(config) => Self::unaware(config, None),
                Err(error) => Self::unaware(Config::salvage(text), Some(fault(error))),
            };
            parsed.insert((text.into(), control)).1.clone()
        })
    }

    /// What is wrong with the document, in full. A valid one that steps are using isn't parsed again.
    pub(crate) fn fault_in(text: &str) -> Option<String> {
        Self::of(text).pause.and_then(|_| Config::parse(text).err()).map(|error| error.to_string())
    }

    pub fn settings(&self, group: &GroupName) -> &SpotSettings {
        self.config.spot_for(group)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The configuration that a person has sent with a request, or else the stored one.
    pub fn config_or(&self, given: Option<&str>) -> Result<Rc<Config>, StepError> {
        let Some(text) = given else { return Ok(Rc::clone(&self.config)) };
        Config::parse(text).map(Rc::new).map_err(|error| StepError::BadRequest(error.to_string()))
    }

    pub(crate) fn cells(&self) -> Rules<'_> {
        let lease_time = self.config.agents.as_ref().unwrap_or(&AgentSettings::default()).lease_time;
        Rules { settings: &self.config.cells, in_use: self.cells_in_use, agents_in_use: self.agents_in_use, lease_time }
    }

    pub fn pause_reason(&self) -> Option<Reason> {
        self.gate_in(Mode::Enforce).may_remove(Urgency::Voluntary).err()
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn is_releasing(&self) -> bool {
        self.gate_in(Mode::Enforce).is_releasing()
    }

    pub fn gate(&self, group: &GroupName) -> Gate {
        self.gate_in(self.settings(group).mode)
    }

    pub fn gate_in(&self, mode: Mode) -> Gate {
        Gate { mode, pause: self.pause.clone() }
    }
}

fn fault(why: impl ToString) -> Pause {
    Pause { fault: Some(text::short(&why.to_string(), 300)), ..Pause::new(false, Timestamp::UNIX_EPOCH) }
}

/// What the gates need of the configuration and the table.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub settings: &'a CellSettings,
    /// Until then no juror has a row.
    pub in_use: bool,
    /// Until then no pod has a row.
    pub agents_in_use: bool,
    pub lease_time: SignedDuration,
}

/// Makes a valid document, as just read from its parameter, the one that steps use.
///
/// Versions can't order two documents, since a deleted parameter starts again at 1. If two writers
/// cross, the sweeper's next pass puts the table right.
pub async fn apply_config(store: &dyn Store, config: StoredConfig, now: Timestamp) -> PortResult<()> {
    for _ in 0..TRIES {
        let stored = match table::get::<StoredConfig>(store, &Key::config()).await {
            Err(PortError::Unreadable(_)) => {
                return store.commit(&[Write::overwrite(Key::config(), config, now)]).await;
            }
            stored => stored?,
        };
        if stored.as_ref().is_some_and(|stored| stored.value == config) {
            return Ok(());
        }
        let write = Write::replace(Key::config(), config.clone(), stored.map(|stored| stored.revision), now);
        match store.commit(&[write]).await {
            Err(PortError::Conflict) => {}
            done => return done,
        }
    }
    Err(PortError::Conflict)
}
