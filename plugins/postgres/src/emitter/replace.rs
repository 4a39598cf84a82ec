//! Replacing a table's rows. They are deleted, not truncated or swapped away, so the table keeps its grants, indexes
//! and views, no reader waits, and each reader sees all the old rows or all the new.
//!
//! With a checkpoint, the new rows gather in a table of their own until the input ends.

use pipeyard_plugin::{Context, Error, Result};

use super::{ledger::exists, table::Table};
use crate::{
    connection::Session,
    sql::{TableName, fingerprint, quoted, quoted_list},
};

/// Other tables in which a delete from `$1` would remove or change rows.
const DEPENDANTS: &str = "
    select conrelid::regclass::text from pg_constraint
    where contype = 'f' and confrelid = $1::text::regclass and conrelid <> confrelid and conparentid = 0
        and confdeltype not in ('a', 'r')";

/// What LIKE leaves out: references to other tables, and the target's own sequences for its identity columns.
const ADDITIONS: &str = "
    select 'add ' || pg_get_constraintdef(oid) from pg_constraint
    where contype = 'f' and conrelid = $1::text::regclass and conrelid <> confrelid and conparentid = 0
    union all
    select format('alter %I set default nextval(%L)', attname, pg_get_serial_sequence($1, attname)) from pg_attribute
    where attrelid = $1::text::regclass and attidentity <> '' and not attisdropped";

pub fn staging_name(target: &TableName, writer: &str) -> TableName {
    target.beside(format!("pipeyard_replacing_{:016x}", fingerprint(writer)))
}

pub async fn delete_rows(session: &Session, target: &TableName) -> Result<()> {
    // Other writers wait, or their rows would be mixed with ours.
    session.run(&format!("lock table {target} in share row exclusive mode")).await?;
    refuse_dependants(session, target).await?;
    session.run(&format!("delete from {target}")).await.context(|| format!("cannot replace the rows of {target}"))
}

async fn refuse_dependants(session: &Session, target: &TableName) -> Result<()> {
    match session.texts(DEPENDANTS, &[&target.to_string()]).await?.first() {
        Some(other) => Err(Error::new(format!("replacing {target} would also change rows of {other}: use `upsert`"))),
        None => Ok(()),
    }
}

/// The staging table has the target's constraints, so that rows are refused one by one, and not all at the end.
pub async fn start_staging(session: &Session, target: &TableName, staging: &TableName) -> Result<()> {
    session.run(&format!("drop table if exists {staging}")).await?;
    if !exists(session, target).await? {
        return Ok(());
    }
    refuse_dependants(session, target).await?;
    session.run(&format!("create table {staging} (like {target} including all excluding identity)")).await?;
    for addition in session.texts(ADDITIONS, &[&target.to_string()]).await? {
        session.run(&format!("alter table {staging} {addition}")).await?;
    }
    Ok(())
}

pub async fn publish(session: &Session, target: &TableName, staging: &TableName, staged: &Table) -> Result<()> {
    let Some(old) = Table::describe(session, target).await? else {
        return session.run(&format!("alter table {staging} rename to {}", quoted(&target.name))).await;
    };
    delete_rows(session, target).await?;
    for column in staged.columns.iter().filter(|column| old.column(&column.name).is_none()) {
        session.run(&format!("alter table {target} add {} {}", quoted(&column.name), column.declared)).await?;
    }
    let names = quoted_list(staged.columns.iter().filter(|column| !column.generated).map(|column| &column.name));
    let insert = format!("insert into {target} ({names}) overriding system value select {names} from {staging}");
    session
        .run(&format!("{insert}; drop table {staging}"))
        .await
        .context(|| format!("cannot replace the rows of {target}"))
}
