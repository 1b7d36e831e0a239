//! Random histories, far longer than the exhaustive search can afford.

use proptest::{prelude::*, sample::select};
use serde_json::json;

use crate::model::{Event, TARGET, World, scenario::spec, search::follow};

fn history() -> impl Strategy<Value = Vec<(usize, Event)>> {
    let event =
        prop_oneof![12 => select(Event::ALL), 1 => select(&[1, 13, 900, 4000][..]).prop_map(Event::Wait)];
    prop::collection::vec((0..14_usize, event), 1..24)
}

proptest! {
    #![proptest_config(crate::testing::seeded(96))]

    #[test]
    fn any_history_keeps_the_promises_and_ends_in_silence(
        binding in select(&["Marker", "Marker", "Marker", "None"][..]),
        grace in select(&["0s", "1m"][..]),
        format in select(&["Token", "Kubeconfig", "ArgoCD"][..]),
        is_watched: bool,
        history in history(),
    ) {
        let secrets = json!([{"name": TARGET, "format": format}]);
        let spec = spec(json!({"binding": binding, "lifetime": "1h", "gracePeriod": grace, "secrets": secrets}));
        let mut world = World::new(spec, None);
        world.is_watched = is_watched;
        follow(&world, &history).map_err(|found| TestCaseError::fail(found.to_string()))?;
    }
}
