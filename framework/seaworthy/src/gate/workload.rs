//! The forms in which a gate takes its workload.

use std::sync::Arc;

use crate::api::Object;

/// An object of the kind `K`, or its absence: what `apply`, `get` or `fetch` has returned.
#[diagnostic::on_unimplemented(
    message = "a gate cannot wait for `{Self}`",
    label = "give it a reference to what `cx.apply(child).await?` or `cx.get(key)?` has returned"
)]
pub trait AsWorkload<K> {
    fn as_workload(&self) -> Option<&K>;
}

macro_rules! forms {
    ($($($form:ty),+ => |$given:ident| $workload:expr;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl<K: Object> AsWorkload<K> for $form {
            fn as_workload(&self) -> Option<&K> {
                let $given = self;
                $workload
            }
        }
    )+)*};
}

forms! {
    K, &K, &mut K, Arc<K>, &Arc<K>, &Box<K> => |present| Some(present);
    Option<K>, &Option<K> => |fetched| fetched.as_ref();
    Option<Arc<K>>, &Option<Arc<K>>, Option<&K> => |cached| cached.as_deref();
}
