//! Learns what being logged in looks like, by reading one page as a member and as a stranger.

use leveret_common::record::is_transient;
use leveret_common::task::Task;
use serde::{Deserialize, Serialize};
use url::Url;

use super::state::Session;
use super::{Answer, Host, Member};
use crate::cookie::site_of;
use crate::errors::FetchError;
use crate::jar::take_cookies;
use crate::login::{Words, share, words_of};
use crate::redirect::Target;
use crate::request::Purpose;

/// Of each kind, in a witness.
const MOST_WORDS: usize = 200;
/// A page with changing parts is read in both ways until no further word turns out to be chance, or so often.
const MOST_ROUNDS: usize = 6;
const MOST_REDIRECTS: u32 = 5;

/// A page that reads differently to a member.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Witness {
    pub url: Url,
    /// Words that only members were shown, and words that only strangers were.
    members: Words,
    strangers: Words,
}

/// What a witness says of a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Testimony {
    Alive,
    Ended,
    /// The page is neither as a member saw it nor as a stranger did.
    Changed,
}

pub(super) enum Lesson {
    Learned(Witness),
    /// The page is the same for everyone.
    Nothing,
    /// It differed at first and then no longer, so the session has probably ended meanwhile.
    Lapsed,
}

/// What one request for a page got.
enum Reading {
    Page(Words),
    TurnedAway,
    /// Another status, or for a stranger another page, with the words of that.
    Other(Words),
}

impl Witness {
    fn hear(&self, words: &Words) -> Testimony {
        let (member, stranger) = (share(&self.members, words), share(&self.strangers, words));
        let is_strangers = !self.strangers.is_empty() && stranger >= 0.5;
        // A greeting that comes from a plain cookie outlasts the session, so a member's words must all be there, unless
        // a stranger's are missing too.
        match () {
            () if member == 1.0 && !(self.members.is_empty() && is_strangers) => Testimony::Alive,
            () if member >= 0.5 && stranger < 0.25 => Testimony::Alive,
            () if stranger >= 0.5 => Testimony::Ended,
            () => Testimony::Changed,
        }
    }
}

impl Member<'_> {
    /// With no `host` to give it a turn, a request keeps the host's rate by waiting.
    async fn turn(&self, url: &Url, host: Option<&dyn Host>) -> Result<Box<dyn Send>, FetchError> {
        match host {
            Some(host) => host.turn(url).await,
            None => {
                tokio::time::sleep(self.account.pause).await;
                Ok(Box::new(()))
            }
        }
    }

    async fn read_as_member(
        &self,
        url: &Url,
        session: &Session,
        host: Option<&dyn Host>,
    ) -> Result<Reading, FetchError> {
        let (task, target, _turn) = (Task::new(url.as_str()), self.target(url), self.turn(url, host).await?);
        Ok(
            match self
                .send(&self.wire.prepare(&task, &target, Purpose::Login), &*self.load().await?, Some(session))
                .await?
            {
                Answer::TurnedAway(_) => Reading::TurnedAway,
                Answer::Served(response) if is_transient(response.status) => return Err(response.failure().into()),
                Answer::Served(response) if response.is_success() => Reading::Page(response.peek(url, words_of)?),
                Answer::Served(_) => Reading::Other(Words::new()),
            },
        )
    }

    /// It follows redirects on the same site, since a newcomer may first be sent to get a cookie.
    async fn read_as_stranger(
        &self,
        url: &Url,
        session: &Session,
        host: Option<&dyn Host>,
    ) -> Result<Reading, FetchError> {
        let (task, mut target, mut cookies) =
            (Task::new(url.as_str()), self.target(url), self.jar.first([self.site()]));
        loop {
            let _turn = self.turn(&target.url, host).await?;
            let mut response =
                super::send(self.wire, &self.wire.prepare(&task, &target, Purpose::Login), &cookies, None).await?;
            cookies.extend(take_cookies(&mut response, &target.url));
            if is_transient(response.status) {
                return Err(response.failure().into());
            } else if self.account.login.turns_away(&target.url, &response, &session.pages)? {
                return Ok(Reading::TurnedAway);
            }
            let is_led_on = target.follow(&task, &response, MOST_REDIRECTS).unwrap_or(false);
            if !is_led_on || site_of(leveret_common::task::host_of(&target.url)) != self.site() {
                let words = response.peek(url, words_of)?;
                return Ok(if response.is_success() && target.url == *url {
                    Reading::Page(words)
                } else {
                    Reading::Other(words)
                });
            }
        }
    }

    /// The user has named the login's origin, and need not have named the witness's.
    fn target(&self, url: &Url) -> Target {
        let mut target = Target::new(url.clone(), None);
        target.named =
            self.account.login.url().filter(|login| leveret_common::task::host_of(login) != self.host).cloned();
        target
    }

    pub(super) async fn ask(
        &self,
        witness: &Witness,
        session: &Session,
        host: Option<&dyn Host>,
    ) -> Result<Testimony, FetchError> {
        Ok(match self.read_as_member(&witness.url, session, host).await? {
            Reading::Page(words) => witness.hear(&words),
            Reading::TurnedAway => Testimony::Ended,
            Reading::Other(_) => Testimony::Changed,
        })
    }

    /// `seen` is what the session has been shown there already.
    pub(super) async fn learn(
        &self,
        url: &Url,
        seen: Option<Words>,
        session: &Session,
        host: Option<&dyn Host>,
    ) -> Result<Lesson, FetchError> {
        let first = match seen {
            Some(words) => words,
            None => match self.read_as_member(url, session, host).await? {
                Reading::Page(words) => words,
                _ => return Ok(Lesson::Nothing),
            },
        };
        // For members and then for strangers: the words that they were shown every time, and at any time.
        let (mut always, mut ever, mut found) = ([Some(first.clone()), None], [first, Words::new()], None);
        for _ in 0..MOST_ROUNDS {
            let (is_public, stranger) = match self.read_as_stranger(url, session, host).await? {
                Reading::Page(words) if words == ever[0] => return Ok(Lesson::Nothing),
                Reading::Page(words) => (true, words),
                Reading::Other(words) => (false, words),
                Reading::TurnedAway => {
                    return Ok(Lesson::Learned(Witness {
                        url: url.clone(),
                        members: Words::new(),
                        strangers: Words::new(),
                    }));
                }
            };
            let member = match self.read_as_member(url, session, host).await? {
                Reading::Page(words) if !is_public || words != stranger => words,
                _ => return Ok(Lesson::Lapsed),
            };
            for (side, words) in [member, stranger].into_iter().enumerate() {
                always[side] = Some(always[side].as_ref().map_or_else(|| words.clone(), |always| always & &words));
                ever[side].extend(words);
            }
            let only = |side: usize| {
                always[side].iter().flatten().filter(|word| !ever[1 - side].contains(word)).copied().collect::<Words>()
            };
            let now = [only(0), only(1)];
            if is_public && now.iter().all(Words::is_empty) {
                return Ok(Lesson::Nothing);
            } else if found.replace(now.clone()) == Some(now) {
                break;
            }
        }
        let [members, strangers] = found.unwrap_or_default().map(|words| words.into_iter().take(MOST_WORDS).collect());
        Ok(Lesson::Learned(Witness { url: url.clone(), members, strangers }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_alive_only_while_the_page_reads_as_a_members() {
        use Testimony::*;
        for (members, strangers, words, testimony) in [
            (&[1, 2][..], &[8, 9][..], &[0, 1, 2][..], Alive),
            (&[1, 2], &[8, 9], &[0, 8, 9], Ended),
            (&[1, 2], &[8, 9], &[1, 8, 9], Ended),
            (&[1, 2], &[8, 9], &[1, 3], Alive),
            (&[1, 2], &[8, 9], &[3], Changed),
            (&[1, 2], &[], &[1], Ended),
            (&[], &[8], &[8], Ended),
            (&[], &[8], &[0], Alive),
            (&[], &[], &[0], Alive),
        ] {
            let [members, strangers, words] =
                [members, strangers, words].map(|words| Words::from_iter(words.iter().copied()));
            let witness = Witness { url: "http://a.example/".parse().unwrap(), members, strangers };
            assert_eq!(witness.hear(&words), testimony, "{:?} {:?} {words:?}", witness.members, witness.strangers);
        }
    }
}
