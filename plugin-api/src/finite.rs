//! Finds a NaN or an infinity in a serde value. JSON would turn it into null without a word.

use serde::{Serialize, ser};

type Checked<T = ()> = Result<T, serde::de::value::Error>;

pub(crate) fn check(value: &(impl Serialize + ?Sized)) -> Checked {
    value.serialize(Finite)
}

struct Finite;

macro_rules! pass {
    ($result:ty = $value:expr; $($method:ident($($type:ty),*))*) => {
        $( fn $method(self $(, _: $type)*) -> Checked<$result> { Ok($value) } )*
    };
}

macro_rules! descend {
    ($this:ty; $($method:ident($($type:ty),*))*) => {
        $( fn $method<T: Serialize + ?Sized>(self: $this $(, _: $type)*, value: &T) -> Checked { check(value) } )*
    };
}

macro_rules! compounds {
    ($($trait:ident { $($method:tt)* })*) => {
        $( impl ser::$trait for Finite {
            type Ok = ();
            type Error = serde::de::value::Error;
            descend!(&mut Self; $($method)*);
            pass!(() = (); end());
        } )*
    };
}

type Name = &'static str;

impl ser::Serializer for Finite {
    type Ok = ();
    type Error = serde::de::value::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, value: f32) -> Checked {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Checked {
        if value.is_finite() {
            return Ok(());
        }
        Err(ser::Error::custom(format!("a record holds {value}, which only an Arrow batch can carry")))
    }

    pass!(() = ();
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name));
    pass!(Self = Finite;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct(Name, usize) serialize_struct_variant(Name, u32, Name, usize));
    descend!(Self; serialize_some() serialize_newtype_struct(Name) serialize_newtype_variant(Name, u32, Name));
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}
