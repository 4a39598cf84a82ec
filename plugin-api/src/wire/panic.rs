use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Once,
};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Keeps a panic that will be reported as an error from also being printed raw. Each library has its own hook.
pub fn install_panic_hook() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if CATCHING.get() {
                let _ = PLACE.try_with(|place| place.set(panic.location().map(ToString::to_string)));
            } else {
                print(panic);
            }
        }));
    });
}

/// Gives a panic's text and place.
pub(super) fn catch<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    let outer = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.map_err(|payload| {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let place = PLACE.try_with(Cell::take).ok().flatten().map(|place| format!(" (at {place})"));
        format!("{}{}", text.unwrap_or("no message"), place.unwrap_or_default())
    })
}
