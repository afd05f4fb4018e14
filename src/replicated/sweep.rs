//! Removes the znodes that nobody will read again.

use zookeeper_client::{self as zk, Stat};

use super::stored::{self, ENDED, Head, Paths};
use crate::store::zookeeper::Session;

/// The most znodes in one request.
const STEP: usize = 256;

const SILENT_WRITER_MS: u64 = 3_600_000;

/// Removes the folder of a life that has ended. It may hold more than one request can delete.
pub(super) async fn remove_folder(session: &Session, folder: &str) -> Result<(), zk::Error> {
    session.delete_children(folder, |_| true).await?;
    session.call(session.client.delete(folder, None)).await
}

/// Removes expired objects, folders that belong to no object, and the znodes of silent writers.
/// A removal that fails has met another process's, or a write.
pub(super) async fn sweep(session: &Session, paths: &Paths, now_ms: u64) -> Result<(), zk::Error> {
    let mut folders = session.children(&paths.objects).await?;
    let heads: Vec<_> = folders.extract_if(.., |name| !name.contains('.')).collect();
    for (path, (data, stat)) in read(session, &paths.objects, &heads).await? {
        if let Ok(head) = Head::decode(&data, &stat)
            && head.expires_ms().is_some_and(|expires| expires <= now_ms)
        {
            // Every update advances the head and the folder together.
            let _ =
                end(session, &stored::folder(&path, head.life), stat.version, Some(&path)).await;
        }
    }
    for folders in read(session, &paths.objects, &folders).await?.chunks(STEP) {
        let owners: Vec<_> =
            folders.iter().filter_map(|(path, _)| Some(path.rsplit_once('.')?.0)).collect();
        let heads = owners.iter().zip(session.read(&owners).await?);
        for ((path, (data, stat)), (owner, head)) in folders.iter().zip(heads) {
            // A head that cannot be read may be a later format's, and still name this folder.
            let is_orphan = head.is_none_or(|(head, stat)| {
                Head::decode(&head, &stat)
                    .is_ok_and(|head| stored::folder(owner, head.life) != *path)
            });
            if data == ENDED {
                let _ = remove_folder(session, path).await;
            } else if is_orphan {
                let _ = end(session, path, stat.version, None).await;
            }
        }
    }
    let writers = session.children(&paths.writers).await?;
    for (path, (_, stat)) in read(session, &paths.writers, &writers).await? {
        if now_ms.saturating_sub(stat.mtime as u64) > SILENT_WRITER_MS {
            let _ = session.call(session.client.delete(&path, Some(stat.version))).await;
        }
    }
    Ok(())
}

/// The named children that still exist, by path.
async fn read(
    session: &Session,
    parent: &str,
    names: &[String],
) -> Result<Vec<(String, (Vec<u8>, Stat))>, zk::Error> {
    let mut found = Vec::new();
    for names in names.chunks(STEP) {
        let paths: Vec<_> = names.iter().map(|name| format!("{parent}/{name}")).collect();
        let nodes = session.read(&paths).await?;
        found.extend(paths.into_iter().zip(nodes).filter_map(|(path, node)| Some((path, node?))));
    }
    Ok(found)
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
