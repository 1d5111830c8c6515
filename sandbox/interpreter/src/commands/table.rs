//! The commands that dsh runs itself or delegates, each with the [options](super::options) that are known to work.

use futures_util::future::BoxFuture;

use super::options::Arguments;
use super::run::{Outcome, Run};
use super::{
    compress, cut, dates, delegated, diff, expr, files, iconv, listing, modes, numbers, paths, programs, tar,
    text, tr, xargs,
};
use crate::mend::checks;

pub struct Tool {
    pub names: &'static str,
    pub options: &'static str,
    pub input: Input,
    /// Its exit code when something goes wrong.
    pub error_code: i32,
    pub run: for<'a, 'b> fn(&'a mut Run<'b>) -> BoxFuture<'a, Outcome>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Nothing,
    /// To questions, under `-i`.
    Answers,
    Stream,
    /// Its operands, or else standard input.
    Files,
    /// The same, after a program or a pattern that is not given by `-e` or `-f`.
    FilesAfterProgram,
}

macro_rules! tools {
    ($($names:literal $input:ident $error_code:literal $run:path, $options:literal;)*) => {
        &[$(Tool {
            names: $names,
            options: $options,
            input: Input::$input,
            error_code: $error_code,
            run: |run| Box::pin($run(run)),
        }),*]
    };
}

pub const TOOLS: &[Tool] = tools! {
    "__dsh_check" Nothing 1 checks::check, "*";
    "awk gawk mawk nawk" FilesAfterProgram 2 programs::awk, "+ F= v= f=";
    "base32 base64" Files 1 delegated::on_bytes, "d,decode w,wrap= i,ignore-garbage";
    "b2sum md5sum sha1sum sha224sum sha256sum sha384sum sha512sum" Files 1 delegated::checksum,
        "c,check ~t,text quiet status strict ignore-missing";
    "basenc bc bunzip2 bzcat bzip2 csv file hexdump json less openssl pr rg shasum sum template tomlq tsort unzip \
     verify xxd yq zip" Nothing 1 delegated::unchecked, "*";
    "cat" Files 1 text::cat, "n,number b,number-nonblank s,squeeze-blank A,show-all E,show-ends T,show-tabs \
     v,show-nonprinting e t ~u";
    "chmod" Nothing 1 modes::chmod, "*";
    "cksum" Files 1 delegated::cksum, "";
    "cmp" Files 2 delegated::cmp, "s,silent,quiet n,bytes= i,ignore-initial=";
    "column" Files 1 delegated::on_text, "t,table s,separator= o,output-separator=";
    "comm" Files 1 delegated::comm, "1 2 3 nocheck-order";
    "cp" Answers 1 files::copy,
        "r,R,recursive a,archive f,force i,interactive n,no-clobber u,update p,preserve v,verbose L,dereference \
         P,no-dereference d b,backup parents t,target-directory= T,no-target-directory";
    "cut" Files 1 cut::cut,
        "b,c,bytes,characters= f,fields= d,delimiter= s,only-delimited complement output-delimiter= z,zero-terminated";
    "date" Nothing 1 dates::date, "d,date= r,reference= u,utc,universal I,iso-8601? R,rfc-email rfc-3339=";
    "dd" Nothing 1 delegated::dd, "*";
    "diff" Files 2 diff::diff,
        "u unified? U= q,brief s,report-identical-files r,recursive N,new-file i,ignore-case w,ignore-all-space \
         b,ignore-space-change B,ignore-blank-lines a,text label= x,exclude= strip-trailing-cr ~color?";
    "du" Nothing 1 delegated::du, "a,all s,summarize h,human-readable b,bytes k m c,total d,max-depth= apparent-size";
    "expand" Files 1 delegated::on_lines, "t,tabs=";
    "expr" Nothing 2 expr::expr, "*";
    "find" Nothing 1 programs::find, "*";
    "fold" Files 1 delegated::on_lines, "#w w,width= s,spaces b,bytes";
    "grep egrep fgrep" FilesAfterProgram 2 programs::grep,
        "#C e,regexp= f,file= E,extended-regexp F,fixed-strings G,basic-regexp P,perl-regexp i,ignore-case \
         v,invert-match w,word-regexp x,line-regexp c,count l,files-with-matches L,files-without-match \
         m,max-count= o,only-matching q,quiet,silent s,no-messages b,byte-offset H,with-filename \
         h,no-filename n,line-number A,after-context= B,before-context= C,context= a,text I r,recursive \
         R,dereference-recursive z,null-data Z,null include= exclude= exclude-dir= color,colour? \
         no-group-separator ~line-buffered";
    "gzip gunzip zcat" Files 1 compress::gzip,
        "d,decompress c,stdout k,keep f,force t,test ~n,no-name ~q,quiet ~1,fast ~2 ~3 ~4 ~5 ~6 ~7 ~8 ~9,best";
    "head" Files 1 text::head, "#n n,lines= c,bytes= q,quiet,silent v,verbose z,zero-terminated";
    "iconv" Files 1 iconv::iconv, "f,from-code= t,to-code= c o,output=";
    "install" Nothing 1 delegated::install,
        "d,directory D m,mode= t,target-directory= v,verbose p,preserve-timestamps";
    "join" Files 1 delegated::join, "1= 2= j= t= a= v= o= e= i,ignore-case header nocheck-order";
    "jq" Nothing 2 programs::jq, "*";
    "ln" Nothing 1 paths::ln, "s,symbolic f,force n,no-dereference r,relative T,no-target-directory v,verbose";
    "ls" Nothing 2 listing::ls,
        "l a,all A,almost-all d,directory h,human-readable 1 m r,reverse t S X R,recursive F,classify p L,dereference \
         I,ignore= group-directories-first time-style= full-time ~color? ~U";
    "mkdir" Nothing 1 paths::mkdir, "p,parents m,mode= v,verbose";
    "mktemp" Nothing 1 delegated::mktemp, "d,directory u,dry-run q,quiet t p= tmpdir? suffix=";
    "mv" Answers 1 files::copy,
        "f,force i,interactive n,no-clobber u,update v,verbose b,backup t,target-directory= T,no-target-directory";
    "nl" Files 1 delegated::on_lines,
        "b,body-numbering= n,number-format= s,number-separator= w,number-width= v,starting-line-number= \
         i,line-increment=";
    "numfmt" Nothing 2 numbers::numfmt, "to= from= suffix=";
    "od" Files 1 delegated::od, "A,address-radix= t,format= N,read-bytes= j,skip-bytes= w,width? v a b c d o x";
    "paste" Files 1 delegated::paste, "s,serial d,delimiters=";
    "patch" Stream 2 delegated::patch, "p,strip= R,reverse dry-run i,input= s,silent,quiet ~u,unified ~t,batch";
    "python python3" Nothing 2 programs::python, "*";
    "readlink realpath" Nothing 1 paths::realpath,
        "f,canonicalize e,canonicalize-existing m,canonicalize-missing s,no-symlinks n,no-newline relative-to= \
         ~q,quiet";
    "rev" Files 1 delegated::rev, "";
    "rm" Answers 1 files::remove, "r,R,recursive f,force i,interactive d,dir v,verbose";
    "sed" FilesAfterProgram 2 programs::sed,
        "e,expression= f,file= n,quiet,silent E,r,regexp-extended i,in-place? s,separate z,null-data ~u,unbuffered";
    "shuf" Nothing 1 delegated::shuf, "n,head-count= e,echo i,input-range= r,repeat o,output=";
    "sort" Files 2 delegated::sort,
        "b,ignore-leading-blanks c,check C d,dictionary-order f,ignore-case g,general-numeric-sort \
         h,human-numeric-sort k,key= M,month-sort m,merge n,numeric-sort o,output= r,reverse s,stable \
         t,field-separator= u,unique V,version-sort z,zero-terminated ~S,buffer-size= \
         ~T,temporary-directory= ~parallel=";
    "split" Files 1 text::split, "l,lines= b,bytes= d,numeric-suffixes a,suffix-length= additional-suffix=";
    "stat" Nothing 1 listing::stat, "c,format= printf= L,dereference";
    "strings" Files 1 delegated::on_bytes, "n,bytes= a,all t,radix=";
    "tac" Files 1 delegated::on_lines, "s,separator=";
    "tail" Files 1 text::tail, "#n n,lines= c,bytes= q,quiet,silent v,verbose z,zero-terminated";
    "tar" Nothing 2 tar::tar, "*";
    "tee" Stream 1 files::tee, "a,append";
    "touch" Nothing 1 dates::touch, "c,no-create d,date= t= r,reference= a m";
    "tr" Stream 1 tr::tr, "+ c,C,complement d,delete s,squeeze-repeats t,truncate-set1";
    "truncate" Nothing 1 delegated::truncate, "s,size= c,no-create";
    "unexpand" Files 1 delegated::on_lines, "a,all t,tabs= first-only";
    "uniq" Files 1 delegated::uniq,
        "c,count d,repeated D u,unique i,ignore-case f,skip-fields= s,skip-chars= w,check-chars= z,zero-terminated";
    "wc" Files 1 text::wc, "l,lines w,words m,chars c,bytes L,max-line-length dsh-input-is-file";
    "xargs" Stream 1 xargs::xargs,
        "+ 0,null d,delimiter= I= i,replace? n,max-args= L,max-lines= r,no-run-if-empty t,verbose a,arg-file= \
         ~P,max-procs=";
    "zgrep" Nothing 2 compress::zgrep, "*";
};

pub fn named(name: &str) -> Option<&'static Tool> {
    TOOLS.iter().find(|tool| tool.names.split(' ').any(|each| each == name))
}

impl Tool {
    /// Where its input files begin among the operands.
    pub fn first_file(&self, arguments: &Arguments) -> usize {
        match self.input {
            Input::Files => 0,
            Input::FilesAfterProgram if arguments.has("e") || arguments.has("f") => 0,
            Input::FilesAfterProgram => arguments.operands.len().min(1),
            Input::Nothing | Input::Answers | Input::Stream => arguments.operands.len(),
        }
    }
}

/// What a command reads, as far as its words tell: files by name, and `-` for standard input.
pub fn inputs(name: &str, words: &[String]) -> Vec<String> {
    let (name, options) = match name {
        "jq" => ("sed", Some("r c j s S e R a M")),
        _ => (name, None),
    };
    let Some(tool) = named(name) else { return Vec::new() };
    let Ok(mut arguments) = Arguments::parse(options.unwrap_or(tool.options), words) else {
        return Vec::new();
    };
    let files = arguments.operands.split_off(tool.first_file(&arguments));
    let searches_folder = name.ends_with("grep") && arguments.last_of(&["r", "R"]).is_some();
    let has_other_source = match tool.names {
        "patch" => arguments.has("i") || arguments.operands.len() > 1,
        "xargs" => arguments.has("a"),
        _ => {
            name.ends_with("awk") && arguments.operands.first().is_some_and(|program| has_only_begin(program))
        }
    };
    let takes_stream =
        !matches!(tool.input, Input::Nothing | Input::Answers) && !searches_folder && !has_other_source;
    if files.is_empty() && takes_stream { vec!["-".to_owned()] } else { files }
}

/// Such an `awk` program reads nothing.
fn has_only_begin(program: &str) -> bool {
    let mut depth = 0;
    let mut outside = String::new();
    for each in program.chars() {
        depth += i32::from(each == '{');
        outside.push(if depth == 0 { each } else { '}' });
        depth -= i32::from(each == '}');
    }
    let is_harmless =
        |heading: &str| heading.trim() == "BEGIN" || heading.trim_start().starts_with("function ");
    let mut headings = outside.trim().split('}').filter(|heading| !heading.is_empty());
    !program.contains("getline") && outside.trim_start().starts_with(['B', 'f']) && headings.all(is_harmless)
}
