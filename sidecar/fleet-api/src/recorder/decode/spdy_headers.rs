//! SPDY's header blocks. Those of one direction share a zlib stream with a preset dictionary, so each must be read.

use std::sync::LazyLock;

use flate2::{Decompress, FlushDecompress, Status};
use spokegate_types::recording::Channel;

use super::output::Undecodable;

/// Decompressed. kubectl's have about 30.
const MAX_BLOCK_BYTES: usize = 16 * 1024;
const MALFORMED: Undecodable = Undecodable("a header block is malformed or too long");

/// The dictionary is a constant of the SPDY/3 specification: these words, each after its length, and then the text.
const WORDS: &str = "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,\
    accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,content-language,\
    content-length,content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,\
    if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,\
    proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,\
    user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,\
    keep-alive,origin";
const TEXT: &str = "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505\
    203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden\
    404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable\
    Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT\
    chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,text/javascript,\
    publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0.";

pub static DICTIONARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let words = WORDS.split(',').flat_map(|word| (word.len() as u32).to_be_bytes().into_iter().chain(word.bytes()));
    words.chain(TEXT.bytes()).collect()
});

pub struct HeaderBlocks(Decompress);

impl HeaderBlocks {
    pub fn new() -> Self {
        Self(Decompress::new(true))
    }

    /// The channel that the next block names, if any.
    pub fn channel(&mut self, compressed: &[u8]) -> Result<Option<Channel>, Undecodable> {
        let block = self.inflate(compressed).ok_or(MALFORMED)?;
        Ok(match stream_types(&block).ok_or(MALFORMED)?[..] {
            [b"stdin"] => Some(Channel::Stdin),
            [b"stdout"] => Some(Channel::Stdout),
            [b"stderr"] => Some(Channel::Stderr),
            [b"error"] => Some(Channel::Error),
            [b"resize"] => Some(Channel::Resize),
            _ => None,
        })
    }

    fn inflate(&mut self, compressed: &[u8]) -> Option<Vec<u8>> {
        let (zlib, mut block) = (&mut self.0, Vec::with_capacity(MAX_BLOCK_BYTES));
        let before = zlib.total_in();
        let unread = |zlib: &Decompress| compressed.get((zlib.total_in() - before) as usize..);
        let mut status = zlib.decompress_vec(compressed, &mut block, FlushDecompress::Sync);
        if status.as_ref().is_err_and(|error| error.needs_dictionary().is_some()) {
            zlib.set_dictionary(&DICTIONARY).ok()?;
            status = zlib.decompress_vec(unread(zlib)?, &mut block, FlushDecompress::Sync);
        }
        (status.ok()? == Status::Ok && unread(zlib)?.is_empty() && block.len() < MAX_BLOCK_BYTES).then_some(block)
    }
}

/// The values of `streamtype`. `None` unless `block` is exactly one block.
fn stream_types(mut block: &[u8]) -> Option<Vec<&[u8]>> {
    let mut types = Vec::new();
    for _ in 0..number(&mut block)? {
        let (name, value) = (string(&mut block)?, string(&mut block)?);
        types.extend(name.eq_ignore_ascii_case(b"streamtype").then_some(value));
    }
    block.is_empty().then_some(types)
}

fn number(block: &mut &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(block.split_off(..4)?.try_into().ok()?) as usize)
}

fn string<'a>(block: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(block)?;
    block.split_off(..length)
}
