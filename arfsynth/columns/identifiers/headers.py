"""What a column's name says about its values. All words are in lower case and without accents."""

import itertools
import re
from dataclasses import dataclass
from typing import Self

from arfsynth.io.patterns import fold


def _words(text: str) -> frozenset[str]:
    return frozenset(fold(text).split())


KEY = _words("""id uid uuid guid key pk ref reference identifier identifiant identificador kennung token hash
    serial mrn ip pid ptid patid subj subjid usubjid hhid respid seqn номер 编号 番号""")
NUMBER = _words("no nr nbr num number nummer numero nro code codigo codice")
ROW = _words("row rownum rowid rownames index idx unnamed seq line zeile")
PASSWORD = _words("password passwort kennwort passwd passphrase passcode pwd pw psk secret apikey")
PIN = _words("pin otp passcode doorcode gatecode accesscode alarmcode securitycode")
SECRET = _words("""pass token salt pepper seed credential credentials totp community auth authorization bearer
    cookie signature hmac certificate dsn connectionstring webhook hook invite invitation recovery wifi""")
SECRET |= PASSWORD | PIN
LOGIN = PASSWORD | _words("username login handle nickname screenname benutzername")
MAIL = _words("email mail")
PHONE = _words("""phone telephone tel mobile cell cellphone fax msisdn whatsapp telefon telefono telefone
    telefoon handy mobil movil celular cellulare portable rufnummer телефон 电话 手机 電話 電話番号""")
CARD = _words("card cc ccn pan creditcard kreditkarte karte carte tarjeta carta cartao")
PLATE = _words("plate numberplate vrm kennzeichen kenteken immatriculation matricula targa")
ACCOUNT = _words("""account acct acc iban konto compte cuenta conto conta rekening ssn sin nino nhs passport
    licence license tin vat dni nif nie cpf bsn pesel aadhaar fiscale steuer insurance policy imei badge
    fob mpan mprn""")
ACCOUNT |= PLATE
FIRST_NAME = _words("""firstname givenname forename middlename fname vorname prenom voornaam fornamn fornavn
    namefirst imie имя""")
LAST_NAME = _words("""lastname surname familyname maidenname lname nachname familienname apellido apellidos
    namelast cognome sobrenome apelido achternaam efternamn etternavn nazwisko фамилия""")
FULL_NAME = _words("fullname nomcomplet nombrecompleto nomecompleto фио 姓名 氏名")
NAME = _words("name names nom nombre nome naam namn navn nimi 名前 이름")
ADDRESS = _words("""address addr street adresse anschrift strasse rue direccion domicilio calle indirizzo
    endereco morada adres adress straat ulica адрес 地址 住所""")
TEXT = _words("""note notes comment comments remark remarks description message feedback review text memo body
    narrative summary complaint bio kommentar bemerkung notiz notizen commentaire comentario comentarios
    observaciones notas opmerking комментарий 备注""")
CUSTOMER = _words("""customer cust client patient user member employee emp person student subject participant
    respondent household kunde kunden patienten mitarbeiter benutzer cliente paciente paziente usuario
    utilisateur empleado klant клиент mrn patid ptid subjid usubjid respid hhid""")
"""People for whom a bare number is a key. Beside other words for people it may be a count or a height."""
SERVED = CUSTOMER - _words("user member employee emp mitarbeiter benutzer usuario utilisateur empleado")
SERVED |= _words("""holder cardholder passenger guest caller applicant borrower donor subscriber
    visitor claimant resident requester beneficiary""")
"""People who are never the staff, however few they are."""
PERSON = _words("""contact owner author doctor physician nurse manager agent rep driver buyer seller recipient
    teacher staff spouse mother father parent child kin guardian assignee by surgeon gp clinician
    therapist consultant technician caseworker approver reviewer salesperson supervisor arzt betreuer
    payee lead leader ansprechpartner medecin medico sender advisor adviser cashier mentor clerk
    player athlete contestant pupil officer tutor instructor professor lecturer coach lawyer""")
PERSON |= CUSTOMER | SERVED
THING = _words("""product item sku article model brand category type class group kind status store shop branch
    city town village county state province region country nation district zone location place station airport
    origin dest destination zip zipcode postcode postal plz species genus breed variety plant drug diagnosis
    icd procedure color colour department dept team company employer organization organisation school
    university hospital occupation job title course campaign plan channel language currency version flight
    route file host domain produkt artikel stadt ort land firma produit ville pays producto ciudad pais
    segment tier level role gender prodotto citta cidade produto cpt hcpcs drg ndc snomed loinc naics""")
ABOUT_PEOPLE = _words("status class group team role file")
"""Things that are often labelled with someone's name."""
MEASUREMENT = _words("""count total sum amount price cost balance limit salary income wage revenue sales value
    score rank rate ratio percent age weight height length size duration distance quantity qty minutes seconds
    hours days months years year month day date time timestamp epoch ts bytes population volume reading
    measurement betrag preis gehalt umsatz jahr datum montant prix annee precio fecha""")
GROUP = _words("""school class classroom district cluster site centre center clinic hospital ward practice
    family hh household firm company industry team village psu litter herd plot block batch lot store branch
    stratum pair schule klasse haushalt familie ecole classe menage escuela hogar""")
TIME = _words("""time year yr month week day hour minute wave visit period round quarter t season occasion
    days weeks months years hours session jahr monat woche tag welle annee mois jour ano mes dia""")
PREPOSITION = _words("at in per to from with since")
VERSION = _words("version build release firmware")
RECORD = _words("order invoice transaction session record case ticket encounter visit claim booking receipt")
HELD = _words("account card loan mortgage lease contract subscription policy case device meter vehicle")
"""Things of which each is one person's."""
CITY = _words("city town village municipality suburb hometown stadt ort wohnort ville ciudad citta cidade")
REGION = _words("state province region bundesland provincia estado")
COUNTRY = _words("country countrycode land pays pais paese")
LATITUDE = _words("lat latitude latitud latitudine breitengrad")
LONGITUDE = _words("lon lng long longitude longitud longitudine langengrad")
POSTCODE = _words("zip zipcode postcode postal postalcode plz postleitzahl cep cap cp postnummer")
COMPANY = _words("""company employer organization organisation business firm vendor supplier manufacturer
    publisher firma unternehmen entreprise societe empresa azienda""")
JOB = _words("job occupation profession position beruf")
TITLE = _words("title headline album track song film movie book productname itemname titel titre titulo")
WEBSITE = _words("url website site web homepage link domain")
_CONTACT_WORDS = NAME | FIRST_NAME | LAST_NAME | FULL_NAME | LOGIN | CUSTOMER
_CONTACT_WORDS |= _words("""first last given family full e mail email address work home personal primary
    contact""")
_NOT_KEYS = re.compile(r"[aio]id$|^(?:fluid|acid|covid|bid|grid|kid|lipid|mid|valid|amino|mono|piano|geno)$")
_PLACEHOLDERS = _words("col column field var unnamed")

# Words that are often written together with their neighbour: "customerid", "Kundennummer", "productname".
_ENDINGS = ("nummer", "number", "name", "id", "nr", "no", "phone", "address", "adresse")
_STEMS = PERSON | THING | PHONE | CARD | ACCOUNT
_STEMS |= RECORD | _words("device home work bestell rechnungs")
_SALES_RECORDS = ["sales", "order"], ["sales", "invoice"]  # Their numbers are no amounts of sales.
_NOUNS = PERSON | THING | MEASUREMENT | TEXT


@dataclass(frozen=True)
class Header:
    """The words of a column's name."""

    words: frozenset[str]  # Its words, and each pair of neighbours written as one.
    in_order: tuple[str, ...]  # Its words alone.
    noun: str  # The last known noun: a "store_manager" is a person, and a "customer_city" is not.
    owner: frozenset[str]
    """The words that say whose name or address it is: "manager", but neither "first" nor "customer"."""

    @classmethod
    def read(cls, name: str) -> Self:
        """Split a name such as "customerID" or "Kundennummer" into words."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name.replace("#", " no "))
        words = [part for word in re.findall(r"[^\W\d_]+", fold(spaced)) for part in _split(word)]
        pairs = map("".join, itertools.pairwise(words))
        noun = next((word for word in reversed(words) if word in _NOUNS), "")
        noun = "" if words[-3:-1] in _SALES_RECORDS and words[-1] in NUMBER else noun
        owner = frozenset(words) - _CONTACT_WORDS
        return cls(frozenset([*words, *pairs]), tuple(words), noun, owner)

    @property
    def last_word(self) -> str:
        """It tells "order_number", a key, from "number_orders", a count."""
        return self.in_order[-1] if self.in_order else ""

    def says(self, *vocabularies: frozenset[str]) -> bool:
        """Whether it has a word from any of the vocabularies."""
        return any(self.words & vocabulary for vocabulary in vocabularies)

    def is_about(self, *vocabularies: frozenset[str]) -> bool:
        """Whether its last known noun is in any of the vocabularies."""
        return any(self.noun in vocabulary for vocabulary in vocabularies)

    def numbers(self, vocabulary: frozenset[str]) -> bool:
        """Whether it is one of these words, alone or before a word for a number, as "order_no" is."""
        *others, last = self.in_order or ("",)
        return vocabulary.issuperset(others if others and last in NUMBER else [*others, last])

    def has_owner_of(self, other: Self) -> bool:
        """Whether both columns could be of one person, as "customer_name" and "email" are."""
        own, others = (header.words & CUSTOMER - {"user"} for header in (self, other))
        return self.owner == other.owner and (own == others or not (own and others))

    @property
    def abbreviates_key(self) -> bool:
        """Whether it is short for a key, as "cid", "empno", "custkey" or a bare "invoice" is."""
        ends_so = re.search(r".(?:id|no|nr|nbr|num|key)$", self.last_word)
        is_record = self.words and self.words <= RECORD
        return bool(is_record or (ends_so and not _NOT_KEYS.search(self.last_word)))

    @property
    def is_impersonal(self) -> bool:
        return self.is_about(THING, MEASUREMENT)

    @property
    def is_blank(self) -> bool:
        """Whether it is a mere placeholder, such as "col3" or "V7"."""
        return all(len(word) == 1 or word in _PLACEHOLDERS for word in self.words)


def _split(word: str) -> tuple[str, ...]:
    for ending in _ENDINGS:
        if word.endswith(ending) and word.removesuffix(ending) in _STEMS:
            return word.removesuffix(ending), ending
    return (word,)
