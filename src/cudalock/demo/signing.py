"""A throwaway signing key. Its secret half lives in memory only."""

import pysequoia
import rpm_rs
from pysequoia.packet import PacketPile, SignatureType, Tag


class ThrowawayKey:
    def __init__(self, user_id: str = "cudalock stand-in <stand-in@cudalock.invalid>") -> None:
        secret = pysequoia.Tsk.generate()
        certificate = secret.extract_certificate().add_user_id(user_id, secret.certifier())
        # rpm 4.18 can't import Sequoia's subkey bindings, so the primary key signs and is published alone.
        packets = [
            packet
            for packet in PacketPile.from_bytes(bytes(certificate))
            if packet.tag in (Tag.PublicKey, Tag.UserID)
            or packet.signature_type == SignatureType.PositiveCertification
        ]
        self.fingerprint = certificate.fingerprint.upper()
        self.public = pysequoia.armor(b"".join(map(bytes, packets)), pysequoia.ArmorKind.PublicKey)
        self.signer = rpm_rs.Signer(str(secret).encode()).with_signing_key(certificate.fingerprint)
