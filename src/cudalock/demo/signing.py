"""A throwaway signing key. Its secret half lives in memory only.

It is shaped like NVIDIA's: one RSA key that is marked for signing. Sequoia makes no such key: it signs with a
subkey, which rpm 4.18 can't import, and rpm 6 refuses a key without the mark. So the OpenPGP packets are
laid out here, as RFC 4880 has them.
"""

import hashlib
import struct

import pysequoia
import rpm_rs
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

_CREATED = struct.pack(">I", 1_600_000_000)  # before the stand-ins' build time, and any machine's clock
_SIGNATURE, _SECRET_KEY, _PUBLIC_KEY, _USER_ID = 2, 5, 6, 13
_VERSION, _RSA, _SHA256, _CERTIFIES_USER_ID = 4, 1, 8, 0x13
_CREATION_TIME, _ISSUER, _KEY_FLAGS, _CERTIFIES_AND_SIGNS = 2, 16, 27, 0x03


class ThrowawayKey:
    def __init__(self, user_id: str = "cudalock stand-in <stand-in@cudalock.invalid>") -> None:
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        numbers, name = key.private_numbers(), user_id.encode()
        public = bytes([_VERSION, *_CREATED, _RSA]) + _numbers(
            numbers.public_numbers.n, numbers.public_numbers.e
        )
        hashed_key = b"\x99" + _sized(public)
        fingerprint = hashlib.sha1(hashed_key).digest()
        identity = _packet(_USER_ID, name) + _certification(key, hashed_key, name, key_id=fingerprint[-8:])
        smaller, larger = sorted((numbers.p, numbers.q))
        secret = _numbers(numbers.d, smaller, larger, pow(smaller, -1, larger))
        unencrypted = public + b"\0" + secret + struct.pack(">H", sum(secret) & 0xFFFF)
        self.fingerprint = fingerprint.hex().upper()
        self.public = pysequoia.armor(_packet(_PUBLIC_KEY, public) + identity, pysequoia.ArmorKind.PublicKey)
        armoured = pysequoia.armor(
            _packet(_SECRET_KEY, unencrypted) + identity, pysequoia.ArmorKind.SecretKey
        )
        self.signer = rpm_rs.Signer(armoured.encode())


def _certification(key: rsa.RSAPrivateKey, hashed_key: bytes, name: bytes, key_id: bytes) -> bytes:
    claims = bytes([5, _CREATION_TIME, *_CREATED, 2, _KEY_FLAGS, _CERTIFIES_AND_SIGNS])
    header = bytes([_VERSION, _CERTIFIES_USER_ID, _RSA, _SHA256]) + _sized(claims)
    signed = hashed_key + b"\xb4" + struct.pack(">I", len(name)) + name
    signed += header + bytes([_VERSION, 0xFF]) + struct.pack(">I", len(header))
    signature = int.from_bytes(key.sign(signed, padding.PKCS1v15(), SHA256()))
    issuer = _sized(bytes([9, _ISSUER]) + key_id)
    return _packet(_SIGNATURE, header + issuer + hashlib.sha256(signed).digest()[:2] + _numbers(signature))


def _packet(tag: int, body: bytes) -> bytes:
    return bytes([0x81 | tag << 2]) + _sized(body)


def _sized(body: bytes) -> bytes:
    return struct.pack(">H", len(body)) + body


def _numbers(*values: int) -> bytes:
    return b"".join(struct.pack(">H", n.bit_length()) + n.to_bytes((n.bit_length() + 7) // 8) for n in values)
