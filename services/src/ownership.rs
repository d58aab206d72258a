//! The one proof of ownership. No write or delete can be sent to Azure without a [`Proof`], and only this file makes one.

use capvmss_api::StringMap;

use crate::arm::{Arm, Error, Resource};
use crate::reconciler::{Service, Target};
use crate::tags::Tags;

/// That a resource may be written or deleted.
#[derive(Clone, Copy)]
pub(crate) struct Proof(());

impl Proof {
    /// A read has found nothing. The write must be on the condition that this still holds.
    pub fn of_absence() -> Self {
        Self(())
    }

    /// Azure has accepted our request to make the resource, and no read shows it yet.
    pub fn of_accepted_write() -> Self {
        Self(())
    }

    pub fn by_tags(ours: &Tags, found: &StringMap) -> Result<Self, Error> {
        ours.check(found).map(Self)
    }

    /// `None` if the resource is someone else's. One that we made and that has lost its tags is an error: we may not
    /// touch it, and must not pass over it in silence.
    pub async fn of(service: &dyn Service, existing: &Resource, arm: &Arm) -> Result<Option<Self>, Error> {
        if service.is_ours(existing, arm).await? {
            return Ok(Some(Self(())));
        }
        let Target { tags, can_be_borrowed, .. } = service.target();
        match tags.filter(|tags| !can_be_borrowed && tags.are_lost_from(&existing.tags())) {
            Some(tags) => Self::by_tags(&tags, &existing.tags()).map(Some),
            None => Ok(None),
        }
    }
}
