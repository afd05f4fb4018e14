//! Lua scripts, which Redis forgets on a restart, a failover or `SCRIPT FLUSH`.

use redis::{Cmd, Value};

use super::node::{Node, Via};
use crate::Error;

pub(super) struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub fn new(source: String) -> Self {
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    /// The start of a call; the keys follow.
    pub fn command(&self, key_count: usize) -> Cmd {
        redis::cmd("EVALSHA").arg(&self.hash).arg(key_count).take()
    }

    fn load_command(&self) -> Cmd {
        redis::cmd("SCRIPT").arg("LOAD").arg(&self.source).take()
    }

    /// Makes a call, and makes it again after loading the script if the server did not have it.
    pub async fn run<F>(&self, node: &Node, via: Via, call: impl Fn() -> F) -> Result<Value, Error>
    where
        F: Future<Output = Result<Value, Error>>,
    {
        let reply = call().await?;
        let is_unknown = |reply: &Value| matches!(reply, Value::ServerError(error) if error.code() == "NOSCRIPT");
        if !is_unknown(&reply)
            && !reply.as_sequence().is_some_and(|replies| replies.iter().any(is_unknown))
        {
            return Ok(reply);
        }
        node.query::<Value>(via, self.load_command()).await?;
        call().await
    }
}
