//! Removes the znodes that nobody will read again.

use std::collections::{HashMap, HashSet};

use zookeeper_client as zk;

use super::stored::{self, ENDED, Head, Paths};
use crate::store::zookeeper::Session;

const SILENT_WRITER_MS: u64 = 3_600_000;

/// Removes the folder of a life that has ended. It may hold more than one request can delete.
pub(super) async fn remove_folder(session: &Session, folder: &str) -> Result<(), zk::Error> {
    session.delete_children(folder, |_| true).await?;
    session.call(session.client.delete(folder, None)).await
}

/// Removes expired objects, folders that belong to no object, and the znodes of silent writers.
/// A removal that fails has met another process's, or a write.
pub(super) async fn sweep(session: &Session, paths: &Paths, now_ms: u64) -> Result<(), zk::Error> {
    let Paths { objects, writers, .. } = paths;
    let mut folders = session.children(objects).await?;
    let owners: HashSet<_> = folders.iter().map(|name| owner(name).to_owned()).collect();
    let owners = Vec::from_iter(owners);
    folders.retain(|name| name.contains('.'));
    // Heads are read last: a write that lands after its folder was read then fails the removal.
    let folders = session.read_children(objects, &folders).await?;
    let mut heads = HashMap::new();
    for (name, (data, stat)) in session.read_children(objects, &owners).await? {
        let head = Head::decode(&data, &stat).ok();
        heads.insert(name, head);
        if let Some(head) = head.filter(|head| head.has_expired(now_ms)) {
            let path = format!("{objects}/{name}");
            // Every update advances the head and the folder together.
            let _ =
                end(session, &stored::folder(&path, head.life), stat.version, Some(&path)).await;
        }
    }
    for (name, (data, stat)) in folders {
        // A head that cannot be read may be a later format's, and still name this folder.
        let is_orphan = heads.get(owner(name)).is_none_or(|head| {
            head.is_some_and(|head| stored::folder(owner(name), head.life) != name)
        });
        let path = format!("{objects}/{name}");
        if data == ENDED {
            let _ = remove_folder(session, &path).await;
        } else if is_orphan {
            let _ = end(session, &path, stat.version, None).await;
        }
    }
    let names = session.children(writers).await?;
    for (name, (_, stat)) in session.read_children(writers, &names).await? {
        if now_ms.saturating_sub(stat.mtime as u64) > SILENT_WRITER_MS {
            let path = format!("{writers}/{name}");
            let _ = session.call(session.client.delete(&path, Some(stat.version))).await;
        }
    }
    Ok(())
}

/// The name of the object that a head or a folder belongs to.
fn owner(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(owner, _)| owner)
}

/// Ends a life that is still at `version`, so that no write can land in it, and then removes it.
async fn end(
    session: &Session,
    folder: &str,
    version: i32,
    head: Option<&str>,
) -> Result<(), zk::Error> {
    let mut all = session.client.new_multi_writer();
    all.add_set_data(folder, ENDED, Some(version))?;
    head.map_or(Ok(()), |head| all.add_delete(head, None))?;
    session.call(all.commit()).await?;
    remove_folder(session, folder).await
}
