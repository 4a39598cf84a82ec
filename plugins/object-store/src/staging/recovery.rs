//! Brings saved files back as their tokens describe them, and sweeps away all else that their owner left.

use std::collections::{BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use pipeyard_plugin::{Claim, Context, Result};

use super::{
    Files,
    file::{StagedFile, Upload},
    hidden::{Kind, Left, Litter},
    journal::{self, Journal},
    publish::is_published,
    relieve_memory,
    spool::Spool,
};
use crate::{
    bucket::lost,
    request::{Flight, Remote},
};

pub struct Recovered {
    pub files: Files,
    pub segments: BTreeSet<u64>,
    pub receipts: Vec<String>,
}

/// Removes nothing unless every saved file could be recovered.
pub fn recover(remote: &Remote, claim: &Claim, left: Vec<Left>, spool: &mut Spool) -> Result<Recovered> {
    let of_kind = |kind| left.iter().filter(move |left| left.kind == kind);
    let url_of = |left: &Left| left.object.entry.url.clone();
    let mut files = Files::new();
    for (url, token) in &claim.saved {
        files.insert(url.clone(), StagedFile::recovering(serde_json::from_str(token).context(|| url)?));
    }
    if claim.publishing {
        forget_published(remote, of_kind(Kind::Receipt), &mut files)?;
    }

    let mut segments: BTreeSet<u64> = of_kind(Kind::Segment).map(|segment| segment.number).collect();
    for dead in Journal::new(segments.clone()).prune(files.values().flat_map(StagedFile::needed_segments)) {
        segments.remove(&dead);
    }
    let (needed, dead): (Vec<_>, Vec<_>) = of_kind(Kind::Segment).partition(|left| segments.contains(&left.number));
    restore_tails(remote, needed, &mut files, spool)?;

    let mut markers: HashMap<&String, &Left> =
        of_kind(Kind::Marker).map(|left| (&left.object.entry.url, left)).collect();
    for (url, StagedFile { token, tail, .. }) in &files {
        let marker = token.upload.as_ref().and_then(|upload| upload.marker.as_ref());
        if marker.is_some_and(|marker| markers.remove(marker).is_none())
            || token.tail_start + tail.len() != token.length
        {
            return Err(lost(url));
        }
    }

    let mut litter = Litter { objects: of_kind(Kind::Lease).chain(dead).map(url_of).collect(), ..Litter::default() };
    read_each(remote, markers.into_values(), |marker, content| {
        let (url, id) = serde_json::from_slice(&content).context(|| url_of(marker))?;
        litter.uploads.push((url, Upload { id, marker: Some(url_of(marker)) }));
        Ok(())
    })?;
    let mut receipts = of_kind(Kind::Receipt).map(url_of).collect();
    if !claim.publishing {
        litter.objects.append(&mut receipts);
    }
    litter.remove(remote)?;
    Ok(Recovered { files, segments, receipts })
}

fn forget_published<'a>(remote: &Remote, receipts: impl Iterator<Item = &'a Left>, files: &mut Files) -> Result<()> {
    let mut published = HashSet::<u64>::new();
    read_each(remote, receipts, |receipt, content| {
        published.extend(serde_json::from_slice::<Vec<u64>>(&content).context(|| &receipt.object.entry.url)?);
        Ok(())
    })?;
    files.retain(|_, file| !published.contains(&file.token.id));

    let mut take = |id: Option<u64>| {
        published.extend(id);
        Ok(())
    };
    let mut flight = Flight::new();
    for (url, file) in files.iter().filter(|(_, file)| file.token.complete) {
        let (url, token, held) = (url.clone(), file.token.clone(), file.token.length.min(2 << 20) as usize);
        flight.make_room(held, &mut take)?;
        let request = remote
            .start(move |bucket| async move { Ok(is_published(&bucket, &url, &token).await?.then_some(token.id)) })?;
        flight.add(request, held);
    }
    flight.finish(take)?;
    files.retain(|_, file| !published.contains(&file.token.id));
    Ok(())
}

fn restore_tails(remote: &Remote, segments: Vec<&Left>, files: &mut Files, spool: &mut Spool) -> Result<()> {
    let urls: HashMap<u64, String> = files.iter().map(|(url, file)| (file.token.id, url.clone())).collect();
    read_each(remote, segments, |segment, content| {
        for record in journal::records(content) {
            let Some(file) = urls.get(&record.file).and_then(|url| files.get_mut(url)) else { continue };
            // Another file's token may reach further into the journal than this one's.
            if file.saved_segments().contains(&segment.number)
                && record.offset == file.token.tail_start + file.tail.len()
            {
                spool.add(&mut file.tail, &record.bytes);
            }
        }
        relieve_memory(files, spool)
    })
}

/// Reads several at a time, and hands them over in order.
fn read_each<'a>(
    remote: &Remote,
    objects: impl IntoIterator<Item = &'a Left>,
    mut take: impl FnMut(&Left, Bytes) -> Result<()>,
) -> Result<()> {
    let objects: Vec<&Left> = objects.into_iter().collect();
    let mut take = |(index, content): (usize, Bytes)| take(objects[index], content);
    let mut flight = Flight::new();
    for (index, left) in objects.iter().enumerate() {
        let (entry, length) = (left.object.entry.clone(), left.object.entry.size as usize);
        flight.make_room(length, &mut take)?;
        let request = remote.start(move |bucket| async move {
            Ok((index, bucket.read(&entry, 0..entry.size).await.context(|| &entry.url)?.0))
        })?;
        flight.add(request, length);
    }
    flight.finish(take)
}
