"""All the queries on one pool, for one transaction."""

from serving.storage.annotation_tables import AnnotationTables
from serving.storage.audit_tables import AuditTables
from serving.storage.database import Database
from serving.storage.item_tables import ItemTables
from serving.storage.metadata_tables import MetadataTables
from serving.storage.pool_tables import PoolTables
from serving.storage.reservation_tables import ReservationTables


class Tables:
    """The query groups of one transaction. `serving.annotations` and `serving.pools` validate the writes."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.pool = PoolTables(database.connection)
        self.items = ItemTables(database.connection, self.pool)
        self.annotations = AnnotationTables(database.connection, self.pool)
        self.metadata = MetadataTables(database.connection, self.pool)
        self.reservations = ReservationTables(database.connection)
        self.audits = AuditTables(database.connection)
