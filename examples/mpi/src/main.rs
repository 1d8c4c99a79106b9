//! Ridge regression with an intercept and a λ chosen by GCV, over shards that each rank reads for itself.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use ndarray_tikhonov::ndarray::{Array2, s};
use ndarray_tikhonov::{Accumulator, Criterion};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: tikhonov-mpi COLUMNS SHARD.npy...
Each shard is a 2-D array of float64 with COLUMNS columns of A, and then y.";

/// The bytes in a message. MPI counts them in 32 bits, which a wide triangle would overflow.
const PIECE: usize = 1 << 18;

fn push_shard(rows: &mut Accumulator<f64>, path: &Path, columns: usize) -> Result<()> {
    let table: Array2<f64> = ndarray_npy::read_npy(path)?;
    if table.ncols().checked_sub(1) != Some(columns) {
        return Err(format!("it has {} columns, but needs {columns} of A and one of y", table.ncols()).into());
    }
    Ok(rows.push(table.slice(s![.., ..columns]), &table.column(columns))?)
}

/// In pieces, and then an empty message.
fn send(to: &impl Destination, rows: &Accumulator<f64>) -> Result<()> {
    postcard::to_allocvec(rows)?.chunks(PIECE).chain([&[][..]]).for_each(|piece| to.send(piece));
    Ok(())
}

fn receive(from: &impl Source) -> Result<Accumulator<f64>> {
    let pieces = std::iter::repeat_with(|| from.receive_vec::<u8>().0).take_while(|piece| !piece.is_empty());
    Ok(postcard::from_bytes(&pieces.flatten().collect::<Vec<u8>>())?)
}

/// Merges in pairs, so that rank 0 has everything after log₂(ranks) rounds. The others get `None`.
fn reduce(world: &SimpleCommunicator, mut rows: Accumulator<f64>) -> Result<Option<Accumulator<f64>>> {
    let (rank, mut distance) = (world.rank(), 1);
    while distance < world.size() {
        if rank & distance != 0 {
            send(&world.process_at_rank(rank - distance), &rows)?;
            return Ok(None);
        }
        if rank + distance < world.size() {
            rows.merge(&receive(&world.process_at_rank(rank + distance))?)?;
        }
        distance *= 2;
    }
    Ok(Some(rows))
}

/// Reads one shard on each rank at a time. After a bad one all ranks stop, and get `None`.
fn read(world: &SimpleCommunicator, paths: &[PathBuf], columns: usize) -> Option<Accumulator<f64>> {
    let mut rows = Accumulator::with_intercept(columns);
    for round in paths.chunks(world.size() as usize) {
        let (mut failures, mut total) = (0_i32, 0_i32);
        if let Some(path) = round.get(world.rank() as usize)
            && let Err(error) = push_shard(&mut rows, path, columns)
        {
            eprintln!("rank {}: {}: {error}", world.rank(), path.display());
            failures = 1;
        }
        // Not `abort`, after which Open MPI's `mpirun` sometimes hangs.
        world.all_reduce_into(&failures, &mut total, SystemOperation::sum());
        if total > 0 {
            return None;
        }
    }
    Some(rows)
}

fn fit(world: &SimpleCommunicator, rows: Accumulator<f64>) -> Result<()> {
    if let Some(rows) = reduce(world, rows)? {
        let lambda = rows.select(Criterion::gcv())?.lambda();
        let x = rows.solve(lambda)?.into_x();
        let (count, intercept) = (rows.observations(), rows.intercepts(&x)?[0]);
        println!(
            "{:#}",
            serde_json::json!({ "rows": count, "lambda": lambda, "intercept": intercept, "coefficients": x.to_vec() })
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let Some(columns) = arguments.next().and_then(|count| count.to_str()?.parse().ok()) else {
        eprintln!("{USAGE}");
        return ExitCode::FAILURE;
    };
    let Some(universe) = mpi::initialize() else {
        eprintln!("MPI was started twice");
        return ExitCode::FAILURE;
    };
    let (world, paths) = (universe.world(), arguments.map(PathBuf::from).collect::<Vec<_>>());
    let Some(rows) = read(&world, &paths, columns) else { return ExitCode::FAILURE };
    if let Err(error) = fit(&world, rows) {
        eprintln!("rank {}: {error}", world.rank());
        // Another rank may be waiting for this one.
        world.abort(1);
    }
    ExitCode::SUCCESS
}
